"""Streaming a file's lines, and writing a file whole or not at all."""

import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile

from eros_extraction.errors import ErosError, first_line
from eros_extraction.text import MAX_BYTES_HELD, read_text, too_large

_LONGEST_STREAMED = 50_000_000
"""A file with a longer line is read whole, and so meets that limit."""


def format_of(path: Path) -> str:
    """The lower-cased ending that says what a file holds, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def line_reader(path: Path, encoding: str | None = None) -> Callable[[], Iterator[str]]:
    """Gives the lines of `read_text`, with their ends, as often as it is called. UTF-8 is never held whole."""

    def streamed() -> Iterator[str]:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from iter(lambda: file.readline(_LONGEST_STREAMED), "")

    with suppress(OSError, EOFError, zlib.error, UnicodeDecodeError):  # `read_text` explains or mends each of these.
        if (
            path.is_file()
            and not encoding
            and all("\0" not in line and len(line) < _LONGEST_STREAMED for line in streamed())
        ):
            return streamed
    return lines_in(read_text(path, encoding))


def lines_in(text: str) -> Callable[[], Iterator[str]]:
    return lambda: iter(io.StringIO(text))


@contextmanager
def unzipping(data: bytes, source: str, kind: str, most: int = MAX_BYTES_HELD // 4) -> Iterator[None]:
    """Around the reading of an Office file, whose readers raise whatever a damaged part leads them to."""
    try:
        parts = ZipFile(io.BytesIO(data)).infolist()
        if sum(part.file_size for part in parts if "/media/" not in part.filename) > most:
            raise too_large(f"{source}, unpacked", most)
        yield
    except ErosError:
        raise
    except Exception as error:
        raise ErosError(f"{source}: cannot read it as {kind} ({first_line(error)}). Save it again.") from error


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
