"""Files to text and back, whatever saved them."""

import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bs4.dammit import EncodingDetector, UnicodeDammit

from eros.extraction.errors import ErosError
from eros.terminal import log


def format_of(path: Path) -> str:
    """The lower-cased ending that says what a file holds, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, most: int = -1) -> bytes:
    """Gzipped or not. Reading stops a byte after `most`, which is enough to see that there is too much."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return file.read(most + 1 or -1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ErosError(f"{path}: cannot read it ({reason}). Check the path and the file.") from error


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), str(path))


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


def decode_text(data: bytes, source: str, is_html: bool = False) -> str:
    """From UTF-8, UTF-16, Windows-1252, or the encoding that a web page declares. Line ends become `\\n`."""
    if not EncodingDetector.strip_byte_order_mark(data)[0]:
        return ""
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) if is_html else None
    # Browsers read Latin-1 as Windows-1252, and a page that says UTF-16 in ASCII is not.
    if declared in ("iso-8859-1", "latin1", "latin-1", "us-ascii", "utf-16"):
        declared = "windows-1252"
    decoded = UnicodeDammit(data, user_encodings=["utf-8", *filter(None, [declared]), "windows-1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text or decoded.contains_replacement_characters:
        raise ErosError(
            f"{source}: this is binary, or not text in an encoding that eros reads, or holds NUL. Save it as UTF-8."
        )
    if not str(decoded.original_encoding).startswith("utf") and decoded.original_encoding != declared:
        log.warning(f"{source}: not UTF-8, so read as {decoded.original_encoding}. If that is wrong, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
