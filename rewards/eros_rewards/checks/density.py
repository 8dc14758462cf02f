"""How much of a summary is pasted from its source (Grusky, Naaman and Artzi, 2018)."""

from collections import defaultdict
from collections.abc import Iterable

from eros_rewards.rouge import tokens

USUAL_MAX_DENSITY = 4.0
_SHARE_ALLOWED = 0.9


def density(summary: str, source: str) -> float | None:
    """The mean, over its words, of the length of the shared run that each is in. Runs are matched greedily."""
    ours = tokens(summary)
    theirs = tokens(source)
    places = defaultdict(list)
    for at, word in enumerate(theirs):
        places[word].append(at)
    start = 0
    total = 0
    while start < len(ours):
        length = 0
        ends = places.get(ours[start], [])
        while start + length < len(ours):
            if not (ends := [at + 1 for at in ends if theirs[at : at + 1] == [ours[start + length]]]):
                break
            length += 1
        start = start + max(1, length)
        total = total + length**2
    return total / len(ours) if ours else None


def fitted_max_density(rows: Iterable[tuple[str, str]]) -> float:
    """What nine in ten references keep within, or the usual limit if that is higher. A row has one and its source."""
    found = sorted(density(*row) or 0.0 for row in rows) or [0.0]
    return max(USUAL_MAX_DENSITY, round(found[int(_SHARE_ALLOWED * len(found))], 1))
