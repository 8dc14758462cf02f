"""From a sentence to a quote that does not mislead: with the lead-in of its list, and the exception to its rule."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from eros.data.examples import Example
from eros_extraction.sentences import Span, has_final_stop

MAX_CHARS = 600
_EXCEPTION = re.compile(
    r"(?:however|except|unless|but|nevertheless|notwithstanding|the only exceptions?)\b|.{0,40}, however,", re.I
)
_ITEM = re.compile(r"[•◦▪●○■–*-]\s|\(?(?:\d{1,2}|[a-z]|[ivx]+)[.)]\s")
_MOST_ITEMS = 20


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


def quote_at(example: Example, spans: Sequence[Span], at: int) -> Quote:
    """`spans` are the document's sentences and lines."""
    document = example.document
    start, end = spans[at]

    def text(number: int) -> str:
        return document[slice(*spans[number])]

    def is_item(number: int) -> bool:
        """A page's list has lost its bullets, so an item may show only by being no whole sentence."""
        line = text(number)
        return bool(_ITEM.match(line)) or line[0].islower() or line.startswith("To ") or not has_final_stop(line)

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
    opens_list = text(at).endswith(":")
    while following < len(spans) and end - start <= MAX_CHARS:
        if not (
            _EXCEPTION.match(text(following))
            or text(following - 1).endswith(":")
            or (opens_list and is_item(following))
        ):
            break
        opens_list |= text(following).endswith(":")
        end = spans[following][1]
        following = following + 1
    if truncated := end - start > MAX_CHARS:
        end = start + len(document[start : start + MAX_CHARS + 1].rsplit(maxsplit=1)[0][:MAX_CHARS])
    return Quote(document[start:end], start, end, bisect_right(example.page_starts, start) or None, lead_in, truncated)
