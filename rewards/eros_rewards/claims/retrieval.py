"""Finds a claim's evidence, by words alone or by words and meaning."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from eros_extraction.sentence_context import SentenceContext
from eros_extraction.sentences import Span
from eros_extraction.speakers import turns
from eros_rewards.claims.evidence import evidence_index

if TYPE_CHECKING:  # The encoder imports torch, which scoring a file of summaries does not need.
    from eros_extraction.sentence_encoder import Encode

PASSAGE_CHARS = 1200
SHORT_DOCUMENT_CHARS = 1500
"""A document up to this long is its own passage."""


class Retrieved(NamedTuple):
    """Holds the evidence's sentences, most relevant first, and their text in the document's order."""

    spans: list[Span]
    passage: str
    nearest: str = ""
    """This is the best sentence with only its lead-in and exception, so that no other sentence can outweigh it."""


Retrieve = Callable[[str, str], Retrieved]
"""A retriever takes a document and a claim."""


def by_words(document: str, claim: str) -> Retrieved:
    index = evidence_index(document)
    spans = index.search(claim)
    return Retrieved(spans, index.passage(spans))


class Retriever:
    """Ranks sentences by their words and their embeddings, and keeps each with its lead-in, exception and speaker."""

    def __init__(self, encode: "Encode") -> None:
        self._encode = encode
        self._embedded = lru_cache(maxsize=64)(lambda document: _EmbeddedDocument(document, encode))

    def __call__(self, document: str, claim: str) -> Retrieved:
        index = evidence_index(document)
        if not index.spans:
            return Retrieved([], "")
        embedded = self._embedded(document)
        similarities = (embedded.vectors @ self._encode([claim])[0]).tolist()
        spans = index.search(claim, PASSAGE_CHARS, similarities, embedded.companions)
        if len(document) <= SHORT_DOCUMENT_CHARS:
            spans += [span for span in index.spans if span not in spans]
        best = index.spans.index(spans[0])
        nearest = [index.spans[at] for at in (best, *embedded.companions(best))]
        return Retrieved(spans, embedded.passage(spans), embedded.passage(nearest))


class _EmbeddedDocument(SentenceContext):
    def __init__(self, document: str, encode: "Encode") -> None:
        super().__init__(document, evidence_index(document).spans)
        self.vectors = encode(self.texts)
        self._speakers = {document.rfind("\n", 0, start) + 1: document[start:end] for start, end in turns(document)}

    def companions(self, at: int) -> list[int]:
        """Return the sentence's lead-in and its continuation, where it has them."""
        continuation = at + 1 if self.is_continued(at) else None
        return [other for other in (self.lead_in(at), continuation) if other is not None]

    def passage(self, spans: Sequence[Span]) -> str:
        """Join the sentences in the document's order. A sentence from within a turn gets its speaker's label."""
        parts = []
        last_line = None
        for start, end in sorted(spans):
            line = self.document.rfind("\n", 0, start) + 1 if self._speakers else 0
            if line != last_line and line in self._speakers and self.document[line:start].strip():
                parts.append(f"{self._speakers[line]}:")
            parts += self.document[start:end].split()
            last_line = line
        return " ".join(parts)
