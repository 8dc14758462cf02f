"""Turns a PDF's text layer into paragraphs."""

import re
import unicodedata
from collections import Counter
from contextlib import closing
from itertools import accumulate, pairwise

import pypdfium2

from eros.data.documents.pdf_layout import Layout
from eros.terminal import log, some
from eros_extraction.errors import ErosError, first_line
from eros_extraction.sentences import has_final_stop

MAX_PAGES = 2000
_MIN_LETTERS = 40
"""A page with a picture and fewer letters than this is taken for a scan: a stamp or a page number is no text."""
_BROKEN_WORD = re.compile(r"\b(\w+)[\x02\ufffe]\s*(\w+)")
_AFTER_SUPERSCRIPT = re.compile(r"(\^\d+)\r\n(?=[ .,;])")
"""pdfium takes the step down after a superscript for a new line."""
_LIGATURE = re.compile(r"[\ufb00-\ufb06]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe]")
_NEW_PAGE = "\x01"
"""This marker follows a page's first word, since that word may complete the previous page's last word."""
_LIST_ITEM = re.compile(r"[•◦▪●○■☒☐–*-]\s|\(?(?:\d{1,2}|[a-z])[.)]\s")


def pdf_text(data: bytes, source: str) -> tuple[str, tuple[int, ...]]:
    """Return the text and each page's start. Raises ErosError if all pages are scans, and warns if some are."""
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            if len(document) > MAX_PAGES:
                raise ErosError(f"{source}: it has {len(document)} pages, and eros reads {MAX_PAGES}. Split it.")
            document.init_forms()
            pages, scans = zip(*map(_read_page, document), strict=True) if len(document) else ((), ())
    except pypdfium2.PdfiumError as error:
        advice = "Save it without its password" if "password" in str(error) else "Save it again"
        raise ErosError(f"{source}: cannot read it as a PDF ({first_line(error)}). {advice}.") from error
    if not any(lines for lines, scan in zip(pages, scans, strict=True) if not scan):
        raise ErosError(f"{source}: this PDF has no text, so it is blank or scanned. Run OCR on it first.")
    if any(scans):
        numbers = some((str(number) for number, scan in enumerate(scans, start=1) if scan), 10)
        log.warning(f"{source}: {sum(scans)} pages are pictures, and are not read ({numbers}). Run OCR on it.")
    text = _join_hyphenated(_paragraphs(_without_headers_and_footers(list(pages))))
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    parts = [_CONTROL.sub("", part) for part in text.split(_NEW_PAGE)]
    text = "".join(parts)
    marks = accumulate(map(len, parts[:-1]))
    return text, tuple(max(text.rfind(" ", 0, mark), text.rfind("\n", 0, mark)) + 1 for mark in marks)


def _read_page(page: pypdfium2.PdfPage) -> tuple[list[str], bool]:
    """Return the page's lines, and whether the page is a scan."""
    with closing(page):
        text = Layout(page).as_seen()
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # This joins surrogate pairs.
        text = _AFTER_SUPERSCRIPT.sub(r"\1", text).replace(_NEW_PAGE, "")
        pictures = page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
        scan = sum(map(str.isalpha, text)) < _MIN_LETTERS and next(pictures, None) is not None
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()], scan


def _without_headers_and_footers(pages: list[list[str]]) -> list[list[str]]:
    """Remove page numbers, and the headers and footers that most pages repeat, which would interrupt sentences."""

    def pattern(line: str) -> str:
        return re.sub(r"\d+", "0", line)

    def edges(lines: list[str]) -> set[int]:
        return {0, 1, len(lines) - 2, len(lines) - 1} if len(lines) > 4 else set()

    seen = Counter(found for lines in pages for found in {pattern(lines[at]) for at in edges(lines)})
    running = {found for found, count in seen.items() if count > max(1, len(pages) / 2) and not _ends_clause(found)}
    return [
        [line for at, line in enumerate(lines) if at not in edges(lines) or pattern(line) not in running]
        for lines in pages
    ]


def _ends_clause(line: str) -> bool:
    return has_final_stop(line) or line.endswith(":")


def _paragraphs(pages: list[list[str]]) -> str:
    """Join lines into paragraphs. A line runs on if it fills the width, or if the next begins in lower case."""
    lines = [line for page in pages for line in page]
    width = sorted(map(len, lines))[int(0.8 * len(lines))] if lines else 0
    parts = lines[:1]
    for line, following in pairwise(lines):
        full = len(line) + len(following.partition(" ")[0]) > (0.95 if _ends_clause(line) else 0.8) * width
        runs_on = (full or following[0].islower()) and not _LIST_ITEM.match(following)
        if re.search(r"\w-\Z", line[-2:]) and following[0].islower():  # pdfium marks no hyphen at a page's end.
            parts[-1] = parts[-1][:-1] + "\ufffe"
        parts += [" " if runs_on else "\n\n", following]
    for first in accumulate(map(len, pages[:-1]), initial=0):
        if first < len(lines):
            parts[2 * first] = re.sub(r"\A\w*", lambda word: word[0] + _NEW_PAGE, parts[2 * first])
    return "".join(parts)


def _join_hyphenated(text: str) -> str:
    """Join words that are hyphenated across lines. The rest of the text shows whether the hyphen should stay."""
    lowered = _BROKEN_WORD.sub(" ", text).lower()
    words = set(re.findall(r"\w+", lowered)) | set(re.findall(r"\b\w+-\w+", lowered))

    def joined(match: re.Match[str]) -> str:
        first = match[1].lower()
        second = match[2].lower()
        belongs = f"{first}-{second}" in words or not match[2][0].islower() or {first, second} <= words
        return match[1] + ("-" if belongs and first + second not in words else "") + match[2]

    return _BROKEN_WORD.sub(joined, text)
