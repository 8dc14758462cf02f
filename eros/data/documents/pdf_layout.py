"""Reads a PDF page as it looks, with its accents, superscripts, struck words, margin numbers and form entries."""

import ctypes
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import pypdfium2
from numpy.typing import NDArray
from pypdfium2 import raw

Box = tuple[float, float, float, float]
"""A box is its left, bottom, right and top edges."""

_EDGE_NUMBER = re.compile(r"^ *(\d{1,4})(?=\s)|(?<= )(\d{1,4}) *(?=\r|\Z)", re.MULTILINE)
_LONE_BULLET = re.compile(r"^ *([•◦▪●○■]) *(?=\r|\Z)", re.MULTILINE)
_MAX_STROKE_WIDTH = 3.0
_MIN_LINE_NUMBERS = 3
_ACCENTS = dict(
    zip("`´ˆ˜¯˘˙¨˚˝ˇ¸˛", "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328", strict=True)
)
_SMALLER = 0.85
_RAISED_BY = 0.15
"""A superscript is smaller and raised by these shares of the height of the character before it."""


class Layout:
    """Rewrites a page's text to match its look. `text` has an entry for each character, which the methods edit."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self.page = page
        self.characters = page.get_textpage()
        self.text = _character_texts(self.characters)
        self.original = "".join(entry[-1:] or " " for entry in self.text)
        self.shown = np.array([bool(entry.strip()) for entry in self.text], bool)

    def as_seen(self) -> str:
        for box in self._strokes():
            self._strike(box)
        for start, end in self._margin_numbers():
            self._remove(range(start, end))
        for bullet in _LONE_BULLET.finditer(self.original):  # Some programs draw a page's bullets after its text.
            self._remove([bullet.start(1)])
            self._put_before(f"{bullet[1]} ", tuple(self.boxes[bullet.start(1)]))
        for entry, box, is_tick in self._entries():
            if not (is_tick and self._put_before(f"{entry} ", box)):
                self._put_after_label(f" {entry}", box)
        return "".join(self.text)

    @cached_property
    def boxes(self) -> NDArray[np.float64]:
        return np.array([self.characters.get_charbox(at, loose=True) for at in range(len(self.text))]).reshape(-1, 4)

    def _remove(self, places: Iterable[int]) -> None:
        for at in places:
            self.shown[at] = False
            self.text[at] = ""

    def _strokes(self) -> Iterator[Box]:
        for path in self.page.get_objects(filter=[raw.FPDF_PAGEOBJ_PATH], max_depth=1):
            left, bottom, right, top = path.get_bounds()
            if top - bottom < _MAX_STROKE_WIDTH < right - left:
                yield left, bottom, right, top
        for note in self._annotations(raw.FPDF_ANNOT_STRIKEOUT):
            for number in range(raw.FPDFAnnot_CountAttachmentPoints(note)):
                raw.FPDFAnnot_GetAttachmentPoints(note, number, quad := raw.FS_QUADPOINTSF())
                yield min(quad.x1, quad.x3), min(quad.y1, quad.y3), max(quad.x2, quad.x4), max(quad.y1, quad.y3)

    def _strike(self, stroke: Box) -> None:
        """Remove the words that a stroke crosses out. An underline is lower than such a stroke, and a rule longer."""
        left, bottom, right, top = self.boxes.T
        height = (stroke[1] + stroke[3]) / 2
        middle = (left + right) / 2
        crossed = (bottom + 0.3 * (top - bottom) < height) & (height < bottom + 0.7 * (top - bottom))
        struck = np.flatnonzero(self.shown & crossed & (stroke[0] < middle) & (middle < stroke[2]))
        if len(struck) and right[struck].max() - left[struck].min() > 0.7 * (stroke[2] - stroke[0]):
            self._remove(struck)

    def _margin_numbers(self) -> list[tuple[int, int]]:
        """Find line numbers: they count up evenly in a margin beside running prose, unlike a table's first column."""
        numbers = [found.span(found.lastindex or 0) for found in _EDGE_NUMBER.finditer(self.original)]
        words = np.flatnonzero(self.shown & np.array([mark.isalpha() for mark in self.original], bool))
        if len(numbers) < _MIN_LINE_NUMBERS or not len(words):
            return []
        heights = self.boxes[[start for start, _ in numbers], 1]
        beside = words[(heights.min() - 1 <= self.boxes[words, 1]) & (self.boxes[words, 1] <= heights.max() + 1)]
        left = self.boxes[beside, 0].min(initial=np.inf)
        right = self.boxes[beside, 2].max(initial=-np.inf)
        margins = (
            [(start, end) for start, end in numbers if self.boxes[end - 1, 2] < left],
            [(start, end) for start, end in numbers if self.boxes[start, 0] > right],
        )
        return [number for margin in margins if self._counts_lines(margin) for number in margin]

    def _counts_lines(self, numbers: list[tuple[int, int]]) -> bool:
        steps = Counter(int(self.original[slice(*b)]) - int(self.original[slice(*a)]) for a, b in pairwise(numbers))
        if len(numbers) < _MIN_LINE_NUMBERS or max(steps[1], steps[2], steps[5], steps[10]) < 0.7 * steps.total():
            return False
        lines = [re.findall(r"[^\W\d]+", line) for line in self.original.splitlines()]
        running_on = [words for words in lines if len(words) > 4 and words[0].islower()]
        return len(running_on) >= max(1, len(numbers) // 8)

    def _entries(self) -> Iterator[tuple[str, Box, bool]]:
        """Yield each form entry or typed note, with its box and whether it is a checkbox."""
        form = self.page.formenv.raw if self.page.formenv else None
        for note in self._annotations(raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT):
            if raw.FPDFAnnot_GetFlags(note) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                continue
            raw.FPDFAnnot_GetRect(note, rect := raw.FS_RECTF())
            box = rect.left, min(rect.bottom, rect.top), rect.right, max(rect.bottom, rect.top)
            kind = raw.FPDFAnnot_GetFormFieldType(form, note)
            if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
                yield "☒" if raw.FPDFAnnot_IsChecked(form, note) else "☐", box, True
            elif raw.FPDFAnnot_GetSubtype(note) == raw.FPDF_ANNOT_FREETEXT:
                yield _string(raw.FPDFAnnot_GetStringValue, note, b"Contents"), box, False
            elif kind != raw.FPDF_FORMFIELD_PUSHBUTTON:
                yield _string(raw.FPDFAnnot_GetFormFieldValue, form, note), box, False

    def _annotations(self, *kinds: int) -> Iterator[object]:
        for number in range(raw.FPDFPage_GetAnnotCount(self.page)):
            note = raw.FPDFPage_GetAnnot(self.page, number)
            try:
                if raw.FPDFAnnot_GetSubtype(note) in kinds:
                    yield note
            finally:
                raw.FPDFPage_CloseAnnot(note)

    def _level_with(self, box: Box) -> NDArray[np.bool_]:
        middle = (self.boxes[:, 1] + self.boxes[:, 3]) / 2
        return self.shown & (box[1] <= middle) & (middle <= box[3])

    def _put_before(self, mark: str, box: Box) -> bool:
        """Insert the mark before the words to the right of the box, and return whether there are any."""
        after = np.flatnonzero(self._level_with(box) & (self.boxes[:, 0] >= box[2] - 1))
        if len(after):
            at = after[self.boxes[after, 0].argmin()]
            self.text[at] = mark + self.text[at]
        return bool(len(after))

    def _put_after_label(self, entry: str, box: Box) -> None:
        """Insert a form's entry after its label, which is to its left, or else is the nearest text above it."""
        _, bottom, right, _ = self.boxes.T
        before = np.flatnonzero(self._level_with(box) & (right <= box[0] + 1))
        above = np.flatnonzero(self.shown & (bottom > box[1]) & (right <= box[2] + 1))
        if not len(before) and len(above):
            before = above[bottom[above] < bottom[above].min() + 2]
        if len(before):
            self.text[before[right[before].argmax()]] += entry
        else:
            self.text[-1:] = ["".join(self.text[-1:]) + f"\r\n{entry}"]


def _string(read: Callable[..., int], *source: object) -> str:
    size = read(*source, None, 0)
    buffer = ctypes.create_string_buffer(size)
    read(*source, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw.decode("utf-16-le", "replace").rstrip("\0").split())


def _character_texts(page: pypdfium2.PdfTextPage) -> list[str]:
    """Return the text of each character, with accents joined to their letters and `^` before a superscript."""
    codes = (raw.FPDFText_GetUnicode(page, at) for at in range(page.count_chars()))
    characters = [chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes]
    text = characters.copy()
    for at, character in enumerate(characters):
        if character in _ACCENTS:
            letters = (near for near in (at + 1, at - 1) if 0 <= near < len(text) and characters[near].isalpha())
            if (under := next((near for near in letters if _stands_over(page, at, near)), None)) is not None:
                letter = text[under].replace("ı", "i")  # TeX takes the dot off to make room.
                text[at] = ""
                text[under] = unicodedata.normalize("NFC", letter + _ACCENTS[character])
        elif character.isdigit() and at and characters[at - 1].isalnum() and _is_raised(page, at):
            text[at] = f"^{character}"
    return text


def _stands_over(page: pypdfium2.PdfTextPage, accent: int, letter: int) -> bool:
    """Tell whether the accent stands over the letter. In "it´s" it does not, and is an apostrophe."""
    left, _, right, _ = page.get_charbox(accent)
    start, _, end, _ = page.get_charbox(letter, loose=True)
    return start < (left + right) / 2 < end


def _is_raised(page: pypdfium2.PdfTextPage, at: int) -> bool:
    (_, base, _, top), (_, bottom, _, own_top) = (page.get_charbox(index, loose=True) for index in (at - 1, at))
    return own_top - bottom < _SMALLER * (top - base) and bottom - base > _RAISED_BY * (top - base)
