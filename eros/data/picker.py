"""Picks the sentences that a summary is likeliest to draw on, by a linear model of their words and position.

Each score then gains what the sentence adds to the expected ROUGE-1, with a word's count in the reference as Poisson.
The features and that model are part of the stored format, since stored weights mean nothing under others.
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

from eros_extraction.sentences import Span, sentence_spans
from eros_rewards.rouge import stems, tokens

FEATURES = 2**16
USUAL_WORDS = 1000
"""`Picker.words` is the number of words picked from a document of this length."""

_POSITION_FEATURES = 9
# Matches a real line break, also in flattened Markdown. A line that is only wrapped goes on in lower case.
_LINE_BREAK = regex.compile(r"(?:\n|##|(?<!\S)#\s)[\s#]*+(?!\p{Ll})|(?<=[.;:!?]\s?)(?:\n|##)[\s#]*+")
_LEAD_IN = regex.compile(r"[:：][*_]*\Z")
_PIECE = regex.compile(r"\S(?:.{0,799}\Z|.{400,799}(?<=[,;:.])(?=\s)|.{0,799}(?=\s)|.{799})", regex.DOTALL)

BUCKETS = 2**16
USUAL_SHARE = 0.3
"""This share of a word's rate comes from all references, and the rest from the document's likely sentences."""
_MAX_COUNT = 20


class Sentences(NamedTuple):
    spans: list[Span]
    words: list[list[str]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(words) for words in self.words], dtype=np.int64)


class Features(NamedTuple):
    """Holds a sparse matrix, with a row for each sentence."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[np.float32]

    def times(self, weights: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.bincount(self.rows, self.values * weights[self.columns]).astype(float)


@dataclass(frozen=True, eq=False, repr=False)
class Picker:
    """Picks sentences that total about `words` · (the document's words / 1,000) ^ `growth` words."""

    weights: NDArray[np.float32]
    words: float
    growth: float
    word_rates: NDArray[np.float32] | None = None
    """Each word's frequency in references. A picker that was stored without these ranks by scores alone."""

    @property
    def arrays(self) -> dict[str, NDArray[np.float32]]:
        return {"weights": self.weights} | ({} if self.word_rates is None else {"word_rates": self.word_rates})

    def __repr__(self) -> str:
        digest = hashlib.sha256(b"".join(array.tobytes() for array in self.arrays.values())).hexdigest()
        return f"Picker({digest}, {self.words}, {self.growth})"

    def pick(self, document: str, words: int | None = None, including: Sequence[Span] = ()) -> list[Span]:
        """Pick sentences, in the document's order. `words` overrides the length, and `including` is always picked."""
        found = sentences(document)
        scores = features(document, found).times(self.weights)
        wanted = words or self.words * (max(1, found.lengths.sum()) / USUAL_WORDS) ** self.growth
        if self.word_rates is not None:
            scores = rescored([document[start:end] for start, end in found.spans], scores, self.word_rates, wanted)
        for at, (start, end) in enumerate(found.spans[:-1]):
            if _LEAD_IN.search(document, start, end):  # "We collect:" must not go without what it collects.
                scores[at + 1] = max(scores[at + 1], np.nextafter(scores[at], np.inf))
        needed = [any(start < to and at < end for at, to in including) for start, end in found.spans]
        return _select(found, np.where(needed, np.inf, scores), wanted)


def picked_by_reference(document: str, reference: str) -> list[Span]:
    """Return the sentences that the reference draws on most, up to the reference's length."""
    found = sentences(document)
    return _select(found, overlaps(found, reference), len(tokens(reference)))


def text_at(document: str, spans: Sequence[Span]) -> str:
    return " ".join(document[start:end] for start, end in spans)


def sentences(document: str) -> Sentences:
    """Split a document into at least one sentence, of at most 800 characters each. Wordless ones are left out."""
    gaps = _LINE_BREAK.finditer(document)
    edges = [0, *(edge for gap in gaps for edge in gap.span()), len(document)]
    lines = zip(edges[::2], edges[1::2], strict=True)
    parts = [(at + start, at + end) for at, to in lines for start, end in sentence_spans(document[at:to])]
    spans = [piece.span() for start, end in parts for piece in _PIECE.finditer(document, start, end)]
    spans = [(start, start + len(document[start:end].rstrip())) for start, end in spans]
    worded = [(span, words) for span in spans if (words := tokens(document[slice(*span)]))]
    if not worded:
        return Sentences([(0, len(document))], [[]])
    return Sentences([span for span, _ in worded], [words for _, words in worded])


def overlaps(found: Sentences, reference: str) -> NDArray[np.float64]:
    """Return the share of each sentence's word pairs that the reference has."""
    wanted = set(pairwise(tokens(reference)))
    return np.array([sum(pair in wanted for pair in pairwise(words)) / max(1, len(words) - 1) for words in found.words])


def features(document: str, found: Sentences) -> Features:
    """Build each sentence's features: a few for its position, and then its hashed words and word pairs."""
    rows = list[int]()
    columns = list[int]()
    values = list[float]()
    for row, ((_, end), words, place) in enumerate(
        zip(found.spans, found.words, _position_features(found), strict=True)
    ):
        names = [*words, *map(" ".join, pairwise(words)), *(f"^{' '.join(words[:count])}" for count in (1, 2))]
        codes = (zlib.crc32(name.encode(errors="replace")) for name in [*names, f"${document[end - 1 : end]}"])
        hashed = sorted({_POSITION_FEATURES + code % (FEATURES - _POSITION_FEATURES) for code in codes})
        rows += [row] * (_POSITION_FEATURES + len(hashed))
        columns += [*range(_POSITION_FEATURES), *hashed]
        values += [*place, *[len(hashed) ** -0.5] * len(hashed)]
    return Features(np.array(rows, np.int32), np.array(columns, np.int32), np.array(values, np.float32))


def _position_features(found: Sentences) -> Iterator[list[float]]:
    """Yield each sentence's depth in the document, its length and the document's, and how often its words recur."""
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


def _select(found: Sentences, scores: NDArray[np.floating], words: float) -> list[Span]:
    """Take every sentence that scores infinity, and the best others, to total about `words`. Repeats rank last."""
    first = {tuple(sentence): at for at, sentence in reversed(list(enumerate(found.words)))}
    repeats = np.array([first[tuple(sentence)] != at for at, sentence in enumerate(found.words)])
    order = np.lexsort((-scores, repeats & np.isfinite(scores)))
    count = max(int(np.abs(found.lengths[order].cumsum() - words).argmin()) + 1, int(np.isinf(scores).sum()))
    return [found.spans[at] for at in sorted(order[:count])]


def word_codes(text: str) -> list[int]:
    return [zlib.crc32(stem.encode(errors="replace")) % BUCKETS for stem in stems(text)]


def rescored(
    texts: Sequence[str], scores: NDArray[np.floating], word_rates: NDArray[np.float32], words: float
) -> NDArray[np.floating]:
    """Pick sentences greedily up to `words` words, adding to each score the sentence's expected matches per word."""
    counted = [Counter(word_codes(text)) for text in texts]
    # Each word of the document has an entry: its sentence, its code, and how often the sentence had it before.
    entries = [(at, code, n) for at, own in enumerate(counted) for code, count in own.items() for n in range(count)]
    if not entries:
        return scores
    sentence, codes, earlier = np.array(entries).T
    known, word = np.unique(codes, return_inverse=True)
    lengths = np.bincount(sentence, minlength=len(texts)).clip(min=1)
    drawn_on = scores.clip(0.02, 1)[sentence] ** 2
    rates = (1 - USUAL_SHARE) * np.bincount(word, drawn_on) / drawn_on.sum() + USUAL_SHARE * word_rates[known]
    matches = _poisson_survival(words * rates)
    taken = np.zeros(len(known), int)
    final = np.zeros(len(texts))
    left = np.ones(len(texts), bool)
    while left.any() and words > 0:
        gains = np.bincount(sentence, matches[word, (taken[word] + earlier).clip(max=_MAX_COUNT)], len(texts))
        final[left] = (scores + gains / lengths)[left]
        best = np.where(left, final, -np.inf).argmax()
        taken += np.bincount(word[sentence == best], minlength=len(known))
        left[best] = False
        words -= lengths[best]
    return final


def _poisson_survival(rates: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return P(N > k) for k from 0 to `_MAX_COUNT`, with a row for each Poisson rate."""
    factors = np.column_stack([np.exp(-rates), rates[:, None] / np.arange(1, _MAX_COUNT + 1)])
    return 1 - factors.cumprod(1).cumsum(1)
