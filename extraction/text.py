"""Files to text, whatever saved them."""

import gzip
import logging
import zlib
from pathlib import Path

from bs4.dammit import EncodingDetector, UnicodeDammit

from eros.extraction.errors import ErosError

log = logging.getLogger("eros")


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
