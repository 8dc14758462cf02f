"""Measures how much of a summary is pasted from its source (Grusky, Naaman and Artzi, 2018)."""

from collections import defaultdict
from collections.abc import Iterable

from eros_rewards.rouge import tokens

USUAL_MAX_DENSITY = 4.0
_SHARE_ALLOWED = 0.9


def density(summary: str, source: str) -> float | None:
    """Return the mean length of the pasted fragment that each summary word is in. Fragments are matched greedily."""
    summary_words = tokens(summary)
    source_words = tokens(source)
    places = defaultdict(list)
    for at, word in enumerate(source_words):
        places[word].append(at)
    start = 0
    total = 0
    while start < len(summary_words):
        length = 0
        ends = places.get(summary_words[start], [])
        while start + length < len(summary_words):
            if not (ends := [at + 1 for at in ends if source_words[at : at + 1] == [summary_words[start + length]]]):
                break
            length += 1
        start += max(1, length)
        total += length**2
    return total / len(summary_words) if summary_words else None


def fitted_max_density(rows: Iterable[tuple[str, str]]) -> float:
    """Return the 90th percentile of density over (reference, source) rows, or the usual limit if that is higher."""
    found = sorted(density(*row) or 0.0 for row in rows) or [0.0]
    return max(USUAL_MAX_DENSITY, round(found[int(_SHARE_ALLOWED * len(found))], 1))
