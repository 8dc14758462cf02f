"""Signs, by counting words, that a summary is not finished English prose. This is no check of grammar."""

from itertools import pairwise

import regex

from eros_rewards.checks.coverage import function_words
from eros_rewards.rouge import stems

_FINISHED = regex.compile(r"""\p{Sentence_Terminal}["'”’)\]]*\s*\Z""")
_LEAST_FUNCTION_WORDS = 0.2
_MOST_REPEATS = 0.2
"""The share of repeated word pairs at which the fault is full."""


def disfluency(summary: str) -> float:
    """From 0 to 1, the worst of three faults: it stops unfinished, repeats word pairs, or lacks function words."""
    if not (words := stems(summary)) or not _FINISHED.search(summary):
        return 1.0
    pairs = [pair for pair in pairwise(words) if not function_words().issuperset(pair)]
    repeated = 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
    joining = sum(word in function_words() for word in words) / len(words)
    return min(1.0, max(repeated / _MOST_REPEATS, 1 - joining / _LEAST_FUNCTION_WORDS))
