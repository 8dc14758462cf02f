"""Finds what a sentence is misread without: the lead-in of its list, and its continuation or exception."""

from collections.abc import Sequence

import regex

from eros_extraction.sentences import Span

BULLET = regex.compile(r"(?:[-*•·◦▪●○■–]|\(?(?:\d{1,2}|[a-z]|[ivx]{1,4})[.)])\s")
_EXCEPTION = regex.compile(
    r"\W*(?:however|but|except|unless|provided|notwithstanding|the (?:only )?exceptions?"
    r"|this does not (?:apply|include))\b",
    regex.IGNORECASE,
)


class SentenceContext:
    """Relates the sentences and lines at `spans` to each other. The methods take and return indices of `spans`."""

    max_items = 11
    """The search for a lead-in goes back over this many items."""

    def __init__(self, document: str, spans: Sequence[Span]) -> None:
        self.document = document
        self.spans = spans
        self.texts = [document[start:end] for start, end in spans]

    def is_item(self, at: int) -> bool:
        return bool(BULLET.match(self.texts[at])) or self.texts[at][0].islower()

    def is_exception(self, at: int) -> bool:
        return bool(_EXCEPTION.match(self.texts[at]))

    def lead_in(self, at: int) -> int | None:
        """Return the sentence that introduces this item's list with a colon, or None if there is no such list."""
        for item in range(at, max(0, at - self.max_items), -1):
            if not self.is_item(item):
                break
            if self.texts[item - 1].endswith(":"):
                return item - 1
        return None

    def is_continued(self, at: int) -> bool:
        """Return whether the next sentence finishes this one, answers it, or makes an exception to it."""
        return at + 1 < len(self.texts) and (self.texts[at].endswith((",", ";", ":", "?")) or self.is_exception(at + 1))
