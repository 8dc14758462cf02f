"""Files to text and back, whatever saved them."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bs4.dammit import EncodingDetector, UnicodeDammit

from eros.terminal import log
from extraction.errors import ErosError


def format_of(path: Path) -> str:
    """The lower-cased ending that says what a file holds, looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, gzipped or not. Line ends become `\\n`."""
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ErosError(f"{path}: cannot read it ({reason}). Check the path and the file.") from error
    if not EncodingDetector.strip_byte_order_mark(data)[0]:
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text or decoded.contains_replacement_characters:
        raise ErosError(f"{path}: this is not text in an encoding that eros reads, or holds NUL. Save it as UTF-8.")
    if not str(decoded.original_encoding).startswith("utf"):
        log.warning(f"{path}: not UTF-8, so read as {decoded.original_encoding}. If that is wrong, save it as UTF-8.")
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
