"""Counts words for signs that a summary is not finished English prose. It does not check grammar."""

from itertools import pairwise

from eros_extraction.sentences import has_final_stop
from eros_extraction.separators import normalize_separators
from eros_rewards.checks.content_words import stop_stems
from eros_rewards.rouge import stems

_MIN_STOP_WORD_SHARE = 0.2
_MOST_REPEATS = 0.2
"""The penalty for repetition is full when this share of the word pairs are repeats."""


def disfluency(summary: str, reference: str | None = None) -> float:
    """Return the worst of three faults, from 0 to 1: the text is unfinished, repeats word pairs, or lacks stop words.

    Each fault is reduced by the same fault in `reference`, which shows the data's style: headlines or lists, for one.
    """
    if not stems(summary):
        return 1.0
    usual = _faults(reference) if reference and stems(reference) else (0.0, 0.0, 0.0)
    worst = max(fault - allowed for fault, allowed in zip(_faults(summary), usual, strict=True))
    return min(1.0, max(0.0, worst))


def _faults(text: str) -> tuple[float, float, float]:
    text = normalize_separators(text)
    words = stems(text)
    pairs = [pair for pair in pairwise(words) if not stop_stems().issuperset(pair)]
    repeated = 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
    stop_word_share = sum(word in stop_stems() for word in words) / len(words)
    unfinished = not has_final_stop(text.rstrip())
    return float(unfinished), repeated / _MOST_REPEATS, max(0.0, 1 - stop_word_share / _MIN_STOP_WORD_SHARE)
