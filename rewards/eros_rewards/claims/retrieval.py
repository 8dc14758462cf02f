"""Finds a claim's evidence by words and by meaning, and keeps with each sentence what it cannot be read without."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import regex

from eros_extraction.sentences import Span
from eros_extraction.speakers import turns
from eros_rewards.claims.evidence import evidence_index

if TYPE_CHECKING:  # It brings torch, which scoring a file of summaries does not need.
    from eros_extraction.sentence_encoder import Encode

PASSAGE_CHARS = 1200
WHOLE_CHARS = 1500
"""A document up to this long is its own passage."""

_EXCEPTION = regex.compile(
    r"\W*(?:however|but|except|unless|provided|notwithstanding|the (?:only )?exception"
    r"|this does not (?:apply|include))\b",
    regex.IGNORECASE,
)
_ITEM = regex.compile(r"(?:[-*•·]|\(?(?:\d{1,2}|[a-z]|[ivx]{1,4})[.)])\s|\p{Ll}")
_LONGEST_LIST = 12


class Found(NamedTuple):
    spans: list[Span]
    """The most relevant first."""
    passage: str
    nearest: str = ""
    """The best sentence with what belongs to it, where no other can drown it."""


Retrieve = Callable[[str, str], Found]
"""From a document and a claim."""


def by_words(document: str, claim: str) -> Found:
    index = evidence_index(document)
    spans = index.search(claim)
    return Found(spans, index.passage(spans))


class Retriever:
    def __init__(self, encode: "Encode") -> None:
        self._encode = encode
        self._read = lru_cache(maxsize=64)(lambda document: _Document(document, encode))

    def __call__(self, document: str, claim: str) -> Found:
        index = evidence_index(document)
        if not index.spans:
            return Found([], "")
        read = self._read(document)
        likeness = (read.vectors @ self._encode([claim])[0]).tolist()
        spans = index.search(claim, PASSAGE_CHARS, likeness, read.companions)
        if len(document) <= WHOLE_CHARS:
            spans += [span for span in index.spans if span not in spans]
        best = index.spans.index(spans[0])
        return Found(
            spans, read.passage(spans), read.passage([index.spans[at] for at in (best, *read.companions(best))])
        )


class _Document:
    def __init__(self, document: str, encode: "Encode") -> None:
        self.document = document
        self.spans = evidence_index(document).spans
        self.texts = [document[start:end] for start, end in self.spans]
        self.vectors = encode(self.texts)
        self._labels = {document.rfind("\n", 0, start) + 1: document[start:end] for start, end in turns(document)}

    def companions(self, at: int) -> list[int]:
        """A list item's lead-in; and the rest of a long sentence, a question's answer, or the exception to a rule."""
        found = []
        text = self.texts[at]
        for before in range(at - 1, max(-1, at - _LONGEST_LIST), -1):
            if not _ITEM.match(self.texts[before + 1]):
                break
            if self.texts[before].endswith(":"):
                found.append(before)
                break
        if at + 1 < len(self.texts) and (text.endswith((",", ";", ":", "?")) or _EXCEPTION.match(self.texts[at + 1])):
            found.append(at + 1)
        return found

    def passage(self, spans: Sequence[Span]) -> str:
        """Their text, in the document's order. A sentence from within a turn gets its speaker."""
        parts = []
        last_line = None
        for start, end in sorted(spans):
            line = self.document.rfind("\n", 0, start) + 1 if self._labels else 0
            if line != last_line and line in self._labels and self.document[line:start].strip():
                parts.append(f"{self._labels[line]}:")
            parts += self.document[start:end].split()
            last_line = line
        return " ".join(parts)
