"""Rescores a picker's sentences by what each adds to the expected ROUGE-1 of the sentences picked before it.

A word's count in the unseen reference is modeled as Poisson. This model is part of the picker's stored format.
"""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eros_rewards.rouge import stems

BUCKETS = 2**16
USUAL_SHARE = 0.3
"""This share of a word's rate comes from all references, and the rest from the document's likely sentences."""
_MAX_COUNT = 20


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
