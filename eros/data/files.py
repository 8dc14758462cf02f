"""Streaming a file's lines, and writing a file whole or not at all."""

import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eros.extraction.errors import ErosError
from eros.extraction.text import read_text


def format_of(path: Path) -> str:
    """The lower-cased ending that says what a file holds, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def line_reader(path: Path) -> Callable[[], Iterator[str]]:
    """Gives the lines of `read_text`, with their ends, as often as it is called. UTF-8 is never held whole."""

    def streamed() -> Iterator[str]:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from file

    with suppress(OSError, EOFError, zlib.error, UnicodeDecodeError):  # `read_text` explains or mends each of these.
        if path.is_file() and not any("\0" in line for line in streamed()):
            return streamed
    return lines_in(read_text(path))


def lines_in(text: str) -> Callable[[], Iterator[str]]:
    return lambda: iter(io.StringIO(text))


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise ErosError(f"{path} is a folder. Name a file to write.")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
    except OSError as error:
        raise ErosError(f"{path}: cannot write there ({error.strerror}). Choose another place.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path to write to. It replaces `path` only if the block succeeds."""
    check_writable(path)
    if path.exists() and not path.is_file():  # A pipe or a device is written to, never replaced.
        yield path
        return
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
