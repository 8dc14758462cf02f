"""From a sentence to a quote that does not mislead: with the lead-in of its list, and the exception to its rule."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from eros.data.examples import Example
from eros_extraction.sentences import Span, has_final_stop

MAX_CHARS = 600
_EXCEPTION = re.compile(
    r"(?:however|except|unless|but|nevertheless|notwithstanding|the only exceptions?)\b|.{0,40}, however,", re.I
)
_ITEM = re.compile(r"[•◦▪●○■–*-]\s|\(?(?:\d{1,2}|[a-z]|[ivx]+)[.)]\s")
_MOST_ITEMS = 20
_WRAPPED_WIDTHS = range(50, 121)


@dataclass(frozen=True)
class Quote:
    text: str
    start: int
    end: int
    page: int | None
    """In a PDF, the one that it begins on."""
    lead_in: str | None = None
    """The sentence that opens its list, where that is too far back to be part of it."""
    truncated: bool = False
    """Whether its sentence, its list or the exception to it goes on past `MAX_CHARS`."""


def unwrapped(document: str) -> str:
    """With a space for each line break that only wraps a paragraph: the next word would not have fitted."""
    lines = document.split("\n")
    lengths = sorted(len(line) for line in lines if line.strip())
    width = lengths[int(0.9 * len(lengths))] if lengths else 0
    if width not in _WRAPPED_WIDTHS:
        return document

    def wraps(line: str, following: str) -> bool:
        words = following.split()
        is_full = bool(words) and len(line) + 1 + len(words[0]) > 0.9 * width
        return is_full and not (has_final_stop(line) or line.endswith((":", ";")) or _ITEM.match(following.lstrip()))

    return "".join(line + (" " if wraps(line, after) else "\n") for line, after in pairwise([*lines, ""]))[:-1]


def quote_at(example: Example, spans: Sequence[Span], at: int) -> Quote:
    """`spans` are the document's sentences and lines."""
    document = example.document
    start, end = spans[at]

    def text(number: int) -> str:
        return document[slice(*spans[number])]

    def is_item(number: int) -> bool:
        """A page's list has lost its bullets, so an item may show only by being no whole sentence."""
        line = text(number)
        if _ITEM.match(line) or line[0].islower() or line.startswith("To ") or not has_final_stop(line):
            return True
        # Or by opening as a neighbor does, on a line of its own.
        near = (range(number - 1, -1, -1), range(number + 1, len(spans)))
        others = (other for side in near for other in islice(filter(opens_line, side[:_MOST_ITEMS]), 1))
        return opens_line(number) and any(text(other).split()[:2] == line.split()[:2] for other in others)

    def opens_line(number: int) -> bool:
        return number > 0 and "\n" in document[spans[number - 1][1] : spans[number][0]]

    opener = at - 1
    lead_in = None
    while opener > max(0, at - _MOST_ITEMS) and not text(opener).endswith(":") and is_item(opener):
        opener -= 1
    in_list = opener >= 0 and text(opener).endswith(":") and (is_item(at) or opener == at - 1)
    if in_list and end - spans[opener][0] <= MAX_CHARS:
        start = spans[opener][0]
    elif in_list:
        lead_in = text(opener)[-MAX_CHARS:]
    following = at + 1
    opens_list = text(at).endswith(":") or (in_list and start < spans[at][0])
    while following < len(spans) and end - start <= MAX_CHARS:
        if not (
            _EXCEPTION.match(text(following))
            or text(following - 1).endswith(":")
            or (opens_list and (is_item(following) or not opens_line(following)))
        ):
            break
        opens_list |= text(following).endswith(":")
        end = spans[following][1]
        following = following + 1
    if truncated := end - start > MAX_CHARS:
        end = start + len(document[start : start + MAX_CHARS + 1].rsplit(maxsplit=1)[0][:MAX_CHARS])
    return Quote(document[start:end], start, end, bisect_right(example.page_starts, start) or None, lead_in, truncated)
