"""Signs, by counting words, that a summary is not finished English prose. This is no check of grammar."""

from itertools import pairwise

from eros_extraction.sentences import has_final_stop
from eros_extraction.separators import normalize_separators
from eros_rewards.checks.content_words import stop_stems
from eros_rewards.rouge import stems

_LEAST_FUNCTION_WORDS = 0.2
_MOST_REPEATS = 0.2
"""The share of repeated word pairs at which the fault is full."""


def disfluency(summary: str, reference: str | None = None) -> float:
    """From 0 to 1, the worst of three faults: it stops unfinished, repeats word pairs, or lacks function words.

    As much of each as `reference` has is the data's style, such as that of headlines, lists or another language.
    """
    if not stems(summary):
        return 1.0
    usual = _faults(reference) if reference and stems(reference) else (0.0, 0.0, 0.0)
    return min(1.0, max(0.0, *(fault - allowed for fault, allowed in zip(_faults(summary), usual, strict=True))))


def _faults(text: str) -> tuple[float, float, float]:
    text = normalize_separators(text)
    words = stems(text)
    pairs = [pair for pair in pairwise(words) if not stop_stems().issuperset(pair)]
    repeated = 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
    joining = sum(word in stop_stems() for word in words) / len(words)
    return (
        float(not has_final_stop(text.rstrip())),
        repeated / _MOST_REPEATS,
        max(0.0, 1 - joining / _LEAST_FUNCTION_WORDS),
    )
