"""Lists the documents in a folder, detects each one's format, and reads its text."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from eros.data.documents.markdown import markdown_text
from eros.data.documents.messages import mail_text, transcript_text
from eros.data.documents.pdfs import pdf_text
from eros.data.documents.web_pages import page_text
from eros.data.documents.word import word_text
from eros.data.examples import Example
from eros.data.files import format_of
from eros.data.tables import TABLE_FORMATS
from eros.terminal import log, some
from eros_extraction.errors import ErosError
from eros_extraction.text import MAX_BYTES_HELD, decode_text, read_bytes, read_stream, too_large

MAX_BYTES = 20_000_000
MAX_PDF_BYTES = 100_000_000

_KINDS = {
    **dict.fromkeys([".txt", ".text"], "text"),
    **dict.fromkeys([".md", ".markdown", ".mdown", ".mdx"], "markdown"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **{ending: ending[1:] for ending in (".pdf", ".docx", ".vtt", ".srt", ".eml", *TABLE_FORMATS)},
}
_NOT_READ = ".doc .epub .mht .mhtml .ods .odt .pages .pptx .rtf .webarchive .xls".split()
_PARTS_OF_PAGES = ".css .gif .ico .jpeg .jpg .js .png .svg .ttf .webp .woff .woff2".split()
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_PAGE = re.compile(r"\s*+(?><\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype\s+html|html|head|body)[\s>]", re.I | re.DOTALL)
_ROWS = re.compile(r'\s*+\[?\s*\{\s*"')
_NOT_IN_TEXT = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\x7f]")


def files_in(folder: Path) -> list[Path]:
    """List the files below the folder by name, except hidden files and the pictures and scripts of saved pages."""
    found = sorted(_walk(folder))
    skipped = [path for path in found if path.suffix.lower() in _PARTS_OF_PAGES or path.is_dir() or path.is_fifo()]
    if skipped:
        log.warning(f"{folder}: passed over {len(skipped)} files that are not documents ({some(map(str, skipped))}).")
    if len(skipped) == len(found):
        raise ErosError(f"{folder}: the folder holds no documents. Check the path.")
    return sorted(set(found) - set(skipped), key=lambda path: [(part.casefold(), part) for part in path.parts])


def kind_by_name(path: Path) -> str | None:
    """Return `text`, `markdown`, `html` or another format's ending. Return None if only the content can tell."""
    if (ending := format_of(path)) in _NOT_READ:
        raise ErosError(f"{path}: eros does not read {ending} files. Save it as PDF, DOCX, HTML, text or CSV.")
    return _KINDS.get(ending)


def kind_by_content(data: bytes) -> str:
    if data.startswith((b"%PDF-", b"PAR1")):
        return "pdf" if data.startswith(b"%") else "parquet"
    if data.startswith(b"PK\3\4"):
        return "xlsx" if b"xl/workbook" in data else "docx"
    start = data[:100_000].decode("ascii", "ignore").replace("\0", "")  # ASCII markers survive this.
    if start.startswith("WEBVTT"):
        return "vtt"
    if _PAGE.match(start):
        return "html"
    return "jsonl" if _ROWS.match(start) else "text"


def read_content(path: Path | None, kind: str | None) -> tuple[bytes, str]:
    """Return the bytes of a file, or of standard input for None, with their `kind`, which the content tells if None."""
    most = size_limit(kind)
    data = read_bytes(path, most) if path else read_stream(sys.stdin.buffer, "stdin", most)
    return data, kind or kind_by_content(data)


def size_limit(kind: str | None) -> int:
    if kind in ("pdf", "docx", None):
        return MAX_PDF_BYTES
    return MAX_BYTES_HELD if f".{kind}" in TABLE_FORMATS else MAX_BYTES


def document_of(data: bytes, kind: str, source: str, encoding: str | None = None) -> Example:
    """Read one document. Raises ErosError if the file is too large, is not of that kind, or has no text."""
    if len(data) > size_limit(kind):
        raise too_large(source, size_limit(kind))
    text = ""
    page_starts = tuple[int, ...]()
    if data.strip() and (kind == "pdf" or data.startswith(b"%PDF-")):
        text, page_starts = pdf_text(data, source)
    elif data.strip():
        text = _text(data, kind, source, encoding)
    if not (text := text.rstrip()):
        if kind == "html" and data.strip():
            raise ErosError(f"{source}: the page has no text but menus and scripts. Print it to PDF in a browser.")
        raise ErosError(f"{source}: the file is empty. Give a file that holds a document.")
    return Example(source, text, source, page_starts=page_starts)


def _text(data: bytes, kind: str, source: str, encoding: str | None) -> str:
    if kind == "docx":
        return word_text(data, source)
    if kind == "eml":
        return mail_text(data, source, encoding)
    text = decode_text(data, source, encoding)
    if len(_NOT_IN_TEXT.findall(text, 0, 10_000)) > max(1, min(len(text), 10_000) / 50):
        raise ErosError(f"{source}: this is a binary file, not text. Give text, Markdown, HTML, PDF or a table.")
    if kind == "html":
        return page_text(text, source)
    if kind in ("vtt", "srt"):
        return transcript_text(text, kind, source)
    if kind == "markdown":
        return markdown_text(text, source)
    return text


def _walk(folder: Path) -> Iterator[Path]:
    """Yield all files, and the folders that are not entered: links, and those that a browser saved beside a page."""
    try:
        entries = [Path(entry) for entry in os.scandir(folder)]
    except OSError as error:
        raise ErosError(f"{folder}: cannot read it ({error.strerror}). Check its permissions.") from error
    of_pages = {f"{path.stem}_files" for path in entries if _KINDS.get(path.suffix.lower()) == "html"}
    for path in entries:
        if path.name.startswith((".", "~$")) or path.name.lower() in _SYSTEM_FILES:
            continue
        yield from _walk(path) if path.is_dir() and not path.is_symlink() and path.name not in of_pages else [path]
