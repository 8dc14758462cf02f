"""Finds a claim's evidence, by words alone or by words and meaning."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from eros_extraction.sentence_context import SentenceContext
from eros_extraction.sentences import Span
from eros_extraction.speakers import turns
from eros_rewards.claims.claim_heuristics import FUNCTION_STEMS
from eros_rewards.claims.evidence import evidence_index
from eros_rewards.rouge import stems

if TYPE_CHECKING:  # The encoder imports torch, which scoring a file of summaries does not need.
    from torch import Tensor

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


Retrieve = Callable[[Sequence[tuple[str, str]]], list[Retrieved]]
"""A retriever takes pairs of a document and a claim."""


def by_words(pairs: Sequence[tuple[str, str]]) -> list[Retrieved]:
    found = ((index := evidence_index(document), index.search(claim)) for document, claim in pairs)
    return [Retrieved(spans, index.passage(spans)) for index, spans in found]


class Retriever:
    """Ranks sentences by their words and their embeddings, and keeps each with its lead-in, exception and speaker."""

    def __init__(self, encode: "Encode", quick: bool = False) -> None:
        """With `quick`, a claim that quotes gets only the quoted sentences, which takes a checker a third as long."""
        self._encode = encode
        self._quick = quick
        self._embedded = lru_cache(maxsize=64)(lambda document: _EmbeddedDocument(document, encode))

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[Retrieved]:
        vectors = self._encode([claim for _, claim in pairs]) if pairs else ()
        return [self._retrieve(*pair, vector) for pair, vector in zip(pairs, vectors, strict=True)]

    def _retrieve(self, document: str, claim: str, vector: "Tensor") -> Retrieved:
        index = evidence_index(document)
        if not index.spans:
            return Retrieved([], "")
        embedded = self._embedded(document)
        spans = index.search(claim, PASSAGE_CHARS, (embedded.vectors @ vector).tolist(), embedded.companions)
        if self._quick and (quoted := embedded.quoted(claim, spans)):
            spans = quoted
        elif len(document) <= SHORT_DOCUMENT_CHARS:
            spans += [span for span in index.spans if span not in spans]
        return Retrieved(spans, embedded.passage(spans), embedded.passage(embedded.with_companions(spans[:1])))


class _EmbeddedDocument(SentenceContext):
    def __init__(self, document: str, encode: "Encode") -> None:
        super().__init__(document, evidence_index(document).spans)
        self.vectors = encode(self.texts)
        self._speakers = {document.rfind("\n", 0, start) + 1: document[start:end] for start, end in turns(document)}

    def companions(self, at: int) -> list[int]:
        """Return the sentence's lead-in and its continuation, where it has them."""
        continuation = at + 1 if self.is_continued(at) else None
        return [other for other in (self.lead_in(at), continuation) if other is not None]

    def with_companions(self, spans: Sequence[Span]) -> list[Span]:
        others = (self.spans[at] for span in spans for at in self.companions(self.spans.index(span)))
        return list(dict.fromkeys([*spans, *others]))

    def quoted(self, claim: str, ranked: Sequence[Span]) -> list[Span]:
        """Return the first of the `ranked` sentences that have all of the claim's words, or none if words are left.

        A transcript gets none, since only the other turns tell who "you" is.
        """
        left = set(stems(claim)) - FUNCTION_STEMS
        for count, (start, end) in enumerate(ranked if left and not self._speakers else (), start=1):
            left -= set(stems(self.document[start:end]))
            if not left:
                return self.with_companions(ranked[:count])
        return []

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
