"""A PDF's text layer to paragraphs."""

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
"""pdfium takes the way back down for a new line."""
_LIGATURE = re.compile(r"[\ufb00-\ufb06]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe]")
_NEW_PAGE = "\x01"
"""Stands after a page's first word, which may be the rest of the last page's last."""
_LIST_ITEM = re.compile(r"[•◦▪●○■☒☐–*-]\s|\(?(?:\d{1,2}|[a-z])[.)]\s")


def pdf_text(data: bytes, source: str) -> tuple[str, tuple[int, ...]]:
    """With the start of each page. Raises ErosError for a scan; one among other pages is named in a warning."""
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            if len(document) > MAX_PAGES:
                raise ErosError(f"{source}: it has {len(document)} pages, and eros reads {MAX_PAGES}. Split it.")
            document.init_forms()
            pages, scans = zip(*map(_read_page, document), strict=True) if len(document) else ((), ())
    except pypdfium2.PdfiumError as error:
        mend = "Save it without its password" if "password" in str(error) else "Save it again"
        raise ErosError(f"{source}: cannot read it as a PDF ({first_line(error)}). {mend}.") from error
    if not any(lines for lines, scan in zip(pages, scans, strict=True) if not scan):
        raise ErosError(f"{source}: this PDF has no text, so it is blank or scanned. Run OCR on it first.")
    if any(scans):
        numbers = some((str(number) for number, scan in enumerate(scans, start=1) if scan), 10)
        log.warning(f"{source}: {sum(scans)} pages are pictures, and are not read ({numbers}). Run OCR on it.")
    text = _mended_words(_paragraphs(_without_running_lines(list(pages))))
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    parts = [_CONTROL.sub("", part) for part in text.split(_NEW_PAGE)]
    text = "".join(parts)
    marks = accumulate(map(len, parts[:-1]))
    return text, tuple(max(text.rfind(" ", 0, mark), text.rfind("\n", 0, mark)) + 1 for mark in marks)


def _read_page(page: pypdfium2.PdfPage) -> tuple[list[str], bool]:
    """Its lines, and whether it is a scan."""
    with closing(page):
        text = Layout(page).as_seen()
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # A character can come in halves.
        text = _AFTER_SUPERSCRIPT.sub(r"\1", text).replace(_NEW_PAGE, "")
        pictures = page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
        scan = sum(map(str.isalpha, text)) < _MIN_LETTERS and next(pictures, None) is not None
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()], scan


def _without_running_lines(pages: list[list[str]]) -> list[list[str]]:
    """Page numbers, and heads and feet that most pages repeat, would stand in the middle of sentences."""

    def pattern(line: str) -> str:
        return re.sub(r"\d+", "0", line)

    def edges(lines: list[str]) -> set[int]:
        return {0, 1, len(lines) - 2, len(lines) - 1} if len(lines) > 4 else set()

    seen = Counter(found for lines in pages for found in {pattern(lines[at]) for at in edges(lines)})
    running = {found for found, count in seen.items() if count > max(1, len(pages) / 2) and not _is_closed(found)}
    return [
        [line for at, line in enumerate(lines) if at not in edges(lines) or pattern(line) not in running]
        for lines in pages
    ]


def _is_closed(line: str) -> bool:
    return has_final_stop(line) or line.endswith(":")


def _paragraphs(pages: list[list[str]]) -> str:
    """A line runs on into the next if it fills the width, or if the next begins in lower case."""
    lines = [line for page in pages for line in page]
    width = sorted(map(len, lines))[int(0.8 * len(lines))] if lines else 0
    parts = lines[:1]
    for line, following in pairwise(lines):
        full = len(line) + len(following.partition(" ")[0]) > (0.95 if _is_closed(line) else 0.8) * width
        runs_on = (full or following[0].islower()) and not _LIST_ITEM.match(following)
        if re.search(r"\w-\Z", line[-2:]) and following[0].islower():  # pdfium marks no hyphen at a page's end.
            parts[-1] = parts[-1][:-1] + "\ufffe"
        parts += [" " if runs_on else "\n\n", following]
    for first in accumulate(map(len, pages[:-1]), initial=0):
        if first < len(lines):
            parts[2 * first] = re.sub(r"\A\w*", lambda word: word[0] + _NEW_PAGE, parts[2 * first])
    return "".join(parts)


def _mended_words(text: str) -> str:
    """pdfium marks a hyphen that ends a line. The rest of the text shows whether it belongs to the word."""
    lowered = _BROKEN_WORD.sub(" ", text).lower()
    words = set(re.findall(r"\w+", lowered)) | set(re.findall(r"\b\w+-\w+", lowered))

    def mended(match: re.Match[str]) -> str:
        first = match[1].lower()
        second = match[2].lower()
        belongs = f"{first}-{second}" in words or not match[2][0].islower() or {first, second} <= words
        return match[1] + ("-" if belongs and first + second not in words else "") + match[2]

    return _BROKEN_WORD.sub(mended, text)
