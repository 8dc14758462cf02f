"""How much of what its source is about a summary has, judged without a reference."""

from collections import Counter
from functools import cache, lru_cache

from eros_rewards.rouge import stems

KEYWORDS = 12
_HALF_WEIGHT_AT = 100
"""A word this far into the source counts half as much as its first."""


@cache
def function_words() -> frozenset[str]:
    """The stems of English's."""
    from spacy.lang.en.stop_words import STOP_WORDS  # spaCy takes seconds to import.

    return frozenset(stem for word in [*STOP_WORDS, "said", "mr", "mrs"] for stem in stems(word))


@lru_cache(maxsize=256)
def keywords(source: str) -> dict[str, float]:
    """The stems that it uses most and earliest, with their weights."""
    weights: dict[str, float] = {}
    for at, stem in enumerate(stems(source)):
        if stem not in function_words():
            weights[stem] = weights.get(stem, 0) + 1 / (1 + at / _HALF_WEIGHT_AT)
    return dict(Counter(weights).most_common(KEYWORDS))


def keyword_recall(summary: str, source: str) -> float | None:
    """The weighted share of the source's keywords that the summary has."""
    weights = keywords(source)
    said = set(stems(summary))
    return sum(weight for stem, weight in weights.items() if stem in said) / sum(weights.values()) if weights else None
