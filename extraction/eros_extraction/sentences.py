"""Splits sentences with Wikimedia's `sentencex`, which knows abbreviations, quotations and most scripts' stops."""

from itertools import pairwise

import regex
from sentencex import get_sentence_boundaries

from eros_extraction.separators import normalize_separators

Span = tuple[int, int]

_ENDING = regex.compile(r"""\p{Sentence_Terminal}["'\p{Pf}\p{Pe}]*\Z""")
_ITEM_NUMBER = regex.compile(r"\s*[\d.]+ +")
_AFTER_ABBREVIATION = regex.compile(r"(?<=\b(?:Ms|Mx|Cllr|Amb|Atty|Ft|approx)\. +)")
_MAX_UNIT_CHARS = 450
# This matches a line such as a heading, a list item or a turn. A wrapped line goes on in lower case.
_LINE = regex.compile(r"(?:[^\n]|\n(?=[^\S\n]*\p{Ll}))+")
_PIECE = regex.compile(
    rf"\S(?:.{{0,{_MAX_UNIT_CHARS}}}\Z|.{{150,{_MAX_UNIT_CHARS}}}(?<=[,;:.])(?=\s)|.{{0,{_MAX_UNIT_CHARS}}}(?=\s)"
    rf"|.{{{_MAX_UNIT_CHARS}}})",
    regex.DOTALL,
)
_SURROGATE = regex.compile(r"[\ud800-\udfff]")
_FALSE_ABBREVIATION = regex.compile(
    r"""\w(?=\ ?\.\s)(?:
        # These are ordinary words.
        (?<=\b(?:May|MAY|may|me|ill|miss|con|ore|arc|fed|exec|reps|OK|Ok|ok|ID|Ken|Bart))(?!\.\ \d\d?,\ \d{4})
        # These are abbreviations before a number or a lower-case word, as in "No. 5", but not before a capital.
      | (?<=\b(?i:no|nos|art|fig|sec|ref|id|etc|fed|med|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)
          | \b(?:rep|gov|Al|Penn) | \d\ (?:[mgl]|mm|ft|hr|min) | \p{Ll}\ (?!M[RS]|DR|ST)\p{Lu}{2})
        (?=\.\s+["“(]?(?![IVX]+\b)\p{Lu}\p{L}|\ \.\s+\p{L})
    )""",
    regex.VERBOSE,
)
"""Matches the last letter of a word that ends a sentence, but that sentencex would take for an abbreviation."""


def sentence_spans(text: str) -> list[Span]:
    """Return each sentence's span without white space. A blank line ends a sentence; a single line break does not."""
    text = normalize_separators(text)
    disguised = _FALSE_ABBREVIATION.sub("é", text)  # No abbreviation of sentencex's English list ends in this letter.
    disguised = _SURROGATE.sub("\ufffd", disguised)  # Rust's strings cannot hold a surrogate.
    found = get_sentence_boundaries("en", disguised)
    numbering = {sentence["end_index"] for sentence in found if _ITEM_NUMBER.fullmatch(sentence["text"])}
    edges = sorted({0, *({sentence["start_index"] for sentence in found} - numbering), len(text)})
    spans = (stripped(text, start, end) for start, end in pairwise(edges))
    return [(start, end) for start, end in spans if start < end]


def lines_and_sentences(text: str) -> list[Span]:
    """Split the sentences at lines too, and rejoin them after abbreviations that sentencex lacks, such as "Ms.".

    `sentence_spans` does not rejoin them, because stored pickers and extractors were fitted on its sentences.
    """
    text = normalize_separators(text)
    sentences: list[Span] = []
    for start, end in sentence_spans(text):
        sentences.append((sentences.pop()[0] if _AFTER_ABBREVIATION.match(text, start) else start, end))
    return [line for start, end in sentences for line in line_spans(text, start, end)]


def line_spans(text: str, start: int, end: int) -> list[Span]:
    """Return the spans of the lines between two offsets, without white space. A wrapped line counts as one."""
    lines = (stripped(text, *line.span()) for line in _LINE.finditer(text, start, end))
    return [(first, last) for first, last in lines if first < last]


def units(text: str) -> list[Span]:
    """Return the spans of the sentences and lines, with each very long one cut in pieces, after a comma if possible."""
    lines = lines_and_sentences(text)
    return [stripped(text, *piece.span()) for start, end in lines for piece in _PIECE.finditer(text, start, end)]


def split_sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def has_final_stop(text: str) -> bool:
    """Return whether the text ends in a sentence's final mark of any script, before any closing quotes and brackets."""
    return bool(_ENDING.search(text))


def stripped(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
