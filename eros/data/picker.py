"""Picks the sentences of a document that a summary is likeliest to draw on, by a linear model of their words and place.

The features are part of the stored format: weights mean nothing under others.
"""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from eros.data.expected_rouge import rescored
from eros_extraction.sentences import Span, sentence_spans
from eros_rewards.rouge import tokens

FEATURES = 2**16
USUAL_WORDS = 1000
"""The length of the document that `Picker.words` is for."""

_PLACE_FEATURES = 9
# A line of its own, also where Markdown was flattened. A wrapped line goes on in lower case.
_LINE_BREAK = regex.compile(r"(?:\n|##|(?<!\S)#\s)[\s#]*+(?!\p{Ll})|(?<=[.;:!?]\s?)(?:\n|##)[\s#]*+")
_LEAD_IN = regex.compile(r"[:：][*_]*\Z")
_PIECE = regex.compile(r"\S(?:.{0,799}\Z|.{400,799}(?<=[,;:.])(?=\s)|.{0,799}(?=\s)|.{799})", regex.DOTALL)


class Sentences(NamedTuple):
    spans: list[Span]
    words: list[list[str]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(words) for words in self.words], dtype=np.int64)


class Features(NamedTuple):
    """A sparse matrix, with a row for each sentence."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[np.float32]

    def times(self, weights: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.bincount(self.rows, self.values * weights[self.columns]).astype(float)


@dataclass(frozen=True, eq=False, repr=False)
class Picker:
    """It picks about `words` · (the document's words / 1,000) ^ `growth` words."""

    weights: NDArray[np.float32]
    words: float
    growth: float
    word_rates: NDArray[np.float32] | None = None
    """How often references use each word, per word. One stored without them takes sentences by their scores alone."""

    @property
    def arrays(self) -> dict[str, NDArray[np.float32]]:
        return {"weights": self.weights} | ({} if self.word_rates is None else {"word_rates": self.word_rates})

    def __repr__(self) -> str:
        digest = hashlib.sha256(b"".join(array.tobytes() for array in self.arrays.values())).hexdigest()
        return f"Picker({digest}, {self.words}, {self.growth})"

    def pick(self, document: str, words: int | None = None, including: Sequence[Span] = ()) -> list[Span]:
        """In the document's order. `words` replaces the usual length, and the places `including` are always in."""
        found = sentences(document)
        scores = features(document, found).times(self.weights)
        wanted = words or self.words * (max(1, found.lengths.sum()) / USUAL_WORDS) ** self.growth
        if self.word_rates is not None:
            scores = rescored([document[start:end] for start, end in found.spans], scores, self.word_rates, wanted)
        for at, (start, end) in enumerate(found.spans[:-1]):
            if _LEAD_IN.search(document, start, end):  # "We collect:" must not go without what it collects.
                scores[at + 1] = max(scores[at + 1], np.nextafter(scores[at], np.inf))
        needed = [any(start < to and at < end for at, to in including) for start, end in found.spans]
        return _best(found, np.where(needed, np.inf, scores), wanted)


def picked_by_reference(document: str, reference: str) -> list[Span]:
    """The sentences that the reference draws on most, up to its length."""
    found = sentences(document)
    return _best(found, overlaps(found, reference), len(tokens(reference)))


def text_at(document: str, spans: Sequence[Span]) -> str:
    return " ".join(document[start:end] for start, end in spans)


def sentences(document: str) -> Sentences:
    """At least one, of at most 800 characters each. Marks between them, and any without a word, are left out."""
    gaps = _LINE_BREAK.finditer(document)
    edges = [0, *(edge for gap in gaps for edge in gap.span()), len(document)]
    lines = zip(edges[::2], edges[1::2], strict=True)
    parts = [(at + start, at + end) for at, to in lines for start, end in sentence_spans(document[at:to])]
    spans = [piece.span() for start, end in parts for piece in _PIECE.finditer(document, start, end)]
    spans = [(start, start + len(document[start:end].rstrip())) for start, end in spans]
    worded = [(span, words) for span in spans if (words := tokens(document[slice(*span)]))]
    return Sentences(*map(list, zip(*worded or [((0, len(document)), [])], strict=True)))


def overlaps(found: Sentences, reference: str) -> NDArray[np.float64]:
    """The share of each sentence's word pairs that the reference has."""
    wanted = set(pairwise(tokens(reference)))
    return np.array([sum(pair in wanted for pair in pairwise(words)) / max(1, len(words) - 1) for words in found.words])


def features(document: str, found: Sentences) -> Features:
    """The first few columns say where a sentence stands. The rest are its words and word pairs, hashed."""
    rows = list[int]()
    columns = list[int]()
    values = list[float]()
    for row, ((_, end), words, place) in enumerate(zip(found.spans, found.words, _places(found), strict=True)):
        names = [*words, *map(" ".join, pairwise(words)), *(f"^{' '.join(words[:count])}" for count in (1, 2))]
        codes = (zlib.crc32(name.encode(errors="replace")) for name in [*names, f"${document[end - 1 : end]}"])
        hashed = sorted({_PLACE_FEATURES + code % (FEATURES - _PLACE_FEATURES) for code in codes})
        rows += [row] * (_PLACE_FEATURES + len(hashed))
        columns += [*range(_PLACE_FEATURES), *hashed]
        values += [*place, *[len(hashed) ** -0.5] * len(hashed)]
    return Features(np.array(rows, np.int32), np.array(columns, np.int32), np.array(values, np.float32))


def _places(found: Sentences) -> Iterator[list[float]]:
    """For each sentence: how far in it is, its length and the document's, and how often its words come again."""
    counts = Counter(gram for words in found.words for gram in [*words, *pairwise(words)])
    total = max(1, int(found.lengths.sum()))
    before = 0
    size = math.log(total / USUAL_WORDS)
    for words in found.words:
        depth = math.log((before + 30) / 500)
        length = math.log((len(words) + 1) / 20)
        again = [
            sum(math.log(counts[gram]) for gram in grams) / max(1, len(words)) for grams in (words, pairwise(words))
        ]
        yield [1, depth, depth**2, before / total, length, size, size * depth, *again]
        before += len(words)


def _best(found: Sentences, scores: NDArray[np.floating], words: float) -> list[Span]:
    """The best sentences, as many as come nearest to `words`, and all that score infinity. Repeats come last."""
    first = {tuple(sentence): at for at, sentence in reversed(list(enumerate(found.words)))}
    repeats = np.array([first[tuple(sentence)] != at for at, sentence in enumerate(found.words)])
    order = np.lexsort((-scores, repeats & np.isfinite(scores)))
    count = max(int(np.abs(found.lengths[order].cumsum() - words).argmin()) + 1, int(np.isinf(scores).sum()))
    return [found.spans[at] for at in sorted(order[:count])]
