"""Makes quotes that do not mislead, with a list's lead-in and a rule's exception, and counts their details."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from eros.data.examples import Example
from eros_extraction.sentence_context import BULLET, SentenceContext
from eros_extraction.sentences import Span, has_final_stop
from eros_rewards.rouge import stems

MAX_CHARS = 600
_CONCESSION = re.compile(r"nevertheless\b|.{0,40}, however,", re.IGNORECASE)
_HEADING = re.compile(r"^[^\S\n]*((?:[\d.]+ +)?[A-Z]\S*(?: \S+){0,9}(?<![.,;:!]))[^\S\n]*$", re.MULTILINE)
"""This matches a line of up to ten words that has no final mark, or is a question."""
_WRAPPED_WIDTHS = range(50, 121)
_CAPITALIZED = re.compile(r"(?<=[a-z,] )[A-Z][a-z]\w+")
_LOWER_CASE = re.compile(r"(?<![\w./@-])[a-z]+")
_PERIOD = re.compile(r"\b(?:\d+|one|two|three|six|thirty|ninety)\W+(?:hour|day|week|month|year)s?\b")
_DATA = re.compile(
    r"\b(?:IP address|e-?mail address|location|phone number|credit card|payment|health|biometric|contacts)"
)
_LABEL = re.compile(r"^\W*(?:\w[\w-]* ){0,5}\w+:")
_OWN_NAME_SHARE = 0.05
_OWN_NAME_LEAST = 5
"""A name in this many sentences, and in `_OWN_NAME_SHARE` of them, is the author's own or a defined term."""


@dataclass(frozen=True)
class Quote:
    text: str
    start: int
    end: int
    page: int | None
    """In a PDF, the quote begins on this page."""
    lead_in: str | None = None
    """This sentence introduces the quote's list, but is too far back to be part of the quote."""
    truncated: bool = False
    """A quote is truncated if its sentence, list or exception goes on past `MAX_CHARS`."""


class _PageContext(SentenceContext):
    """Also finds lists without bullets, as a web page's text has them. A quote can afford a sentence too many."""

    max_items = 20

    def is_item(self, at: int) -> bool:
        text = self.texts[at]
        if super().is_item(at) or text.startswith("To ") or not has_final_stop(text):
            return True
        if at > 0 and self.texts[at - 1].endswith(":"):
            return True
        # A complete sentence is an item if it starts a line with the same two words as a neighboring line.
        sides = range(at - 1, -1, -1), range(at + 1, len(self.texts))
        neighbors = [next(filter(self.starts_line, side[: self.max_items]), None) for side in sides]
        openings = [self.texts[other].split()[:2] for other in neighbors if other is not None]
        return self.starts_line(at) and text.split()[:2] in openings

    def is_exception(self, at: int) -> bool:
        return super().is_exception(at) or bool(_CONCESSION.match(self.texts[at]))

    def starts_line(self, at: int) -> bool:
        return at > 0 and "\n" in self.document[self.spans[at - 1][1] : self.spans[at][0]]


def unwrapped(document: str) -> str:
    """Replace with a space each line break that only wraps a paragraph, where the next word would not have fitted."""
    lines = document.split("\n")
    lengths = sorted(len(line) for line in lines if line.strip())
    width = lengths[int(0.9 * len(lengths))] if lengths else 0
    if width not in _WRAPPED_WIDTHS:
        return document

    def wraps(line: str, following: str) -> bool:
        words = following.split()
        is_full = bool(words) and len(line) + 1 + len(words[0]) > 0.9 * width
        return is_full and not (has_final_stop(line) or line.endswith((":", ";")) or BULLET.match(following.lstrip()))

    return "".join(line + (" " if wraps(line, after) else "\n") for line, after in pairwise([*lines, ""]))[:-1]


def headings(document: str, spans: Sequence[Span]) -> list[int | None]:
    """Return, for each of the document's sentences, the index of the last heading before it, if there is one."""
    starts = {match.start(1) for match in _HEADING.finditer(document)}
    found: list[int | None] = [None]
    for at, (start, _) in enumerate(spans):
        found.append(at if start in starts else found[-1])
    return found[1:]


def quote_at(example: Example, spans: Sequence[Span], at: int) -> Quote:
    """Return the quote around the sentence `spans[at]`. `spans` are all the document's sentences and lines."""
    document = example.document
    context = _PageContext(document, spans)
    start, end = spans[at]
    lead_in = None
    in_list = False
    if (first := context.lead_in(at)) is not None:
        in_list = end - spans[first][0] <= MAX_CHARS
        if in_list:
            start = spans[first][0]
        else:
            lead_in = context.texts[first][-MAX_CHARS:]
    for following in range(at + 1, len(spans)):
        in_list |= context.texts[following - 1].endswith(":")
        continues_list = in_list and (context.is_item(following) or not context.starts_line(following))
        if end - start > MAX_CHARS or not (continues_list or context.is_continued(following - 1)):
            break
        end = spans[following][1]
    if truncated := end - start > MAX_CHARS:
        end = start + len(document[start : start + MAX_CHARS + 1].rsplit(maxsplit=1)[0][:MAX_CHARS])
    return Quote(document[start:end], start, end, bisect_right(example.page_starts, start) or None, lead_in, truncated)


def details(sentences: Sequence[str]) -> list[int]:
    """Return, for each of a document's sentences, how many of these it names: a party, a period, a kind of data."""
    ordinary = set(stems(" ".join(_LOWER_CASE.findall(" ".join(sentences)))))
    names = [set(stems(" ".join(_CAPITALIZED.findall(_LABEL.sub("", text))))) - ordinary for text in sentences]
    counts = Counter(name for found in names for name in found)
    most = max(_OWN_NAME_LEAST, _OWN_NAME_SHARE * len(sentences))
    return [
        any(counts[name] < most for name in found) + bool(_PERIOD.search(text)) + bool(_DATA.search(text))
        for text, found in zip(sentences, names, strict=True)
    ]
