"""Reads files as text, in whichever encoding they were saved."""

import gzip
import logging
import zlib
from pathlib import Path
from typing import IO

from turbohtml.detect import Detection, detect

from eros_extraction.errors import ErosError

log = logging.getLogger("eros")

MAX_BYTES_HELD = 10**9
_GUESSED = Detection(tld="uk")
"""The guess leans to Windows-1252, or "£40" in that encoding would be taken for Polish."""


def read_bytes(path: Path, most: int = MAX_BYTES_HELD) -> bytes:
    """Read a file of at most `most` bytes, and unpack it if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return read_stream(file, str(path), most)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ErosError(f"{path}: cannot read it ({reason}). Check the path and the file.") from error


def read_stream(file: IO[bytes] | gzip.GzipFile, source: str, most: int) -> bytes:
    data = bytearray()
    while piece := file.read(2**20):
        data += piece
        if len(data) > most:
            raise too_large(source, most)
    return bytes(data)


def too_large(source: str, most: int) -> ErosError:
    return ErosError(
        f"{source}: it is larger than {most // 10**6} MB, the most that eros reads at once. Split it. "
        "A table can be of any size as a file of Parquet, or of JSON Lines or CSV in UTF-8."
    )


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode_text(read_bytes(path), str(path), encoding)


def decode_text(data: bytes, source: str, encoding: str | None = None) -> str:
    """Decode `data`, with `\\n` for line ends. Without `encoding`, what is not UTF-8 is read as a browser would."""
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise ErosError(f"encoding is {encoding!r}. Name one that Python knows, such as utf-8 or cp1251.") from None
    except UnicodeError:
        found = detect(data, _GUESSED)
        text = data.decode(encoding or found.codec or "utf-8", "replace")
        if (lost := text.count("\ufffd")) or not found.bom:
            broken = f", but for {lost} broken characters" if lost else ""
            log.warning(f"{source}: read as {encoding or found.encoding}{broken}. If that is wrong, give --encoding.")
    if "\0" in text:
        raise ErosError(f"{source}: this is binary, not text, or holds NUL. Save it as UTF-8, or give --encoding.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
