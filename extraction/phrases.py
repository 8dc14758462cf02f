"""The matching rule for phrases: spans such as "to send you offers by post", which no summary repeats word for word."""

from collections import Counter
from collections.abc import Callable, Iterable

from eros.extraction.entity import Entity
from eros.extraction.sentences import Span
from eros.extraction.words import STOP, scan

MIN_WORDS = 4
SHARE = 0.75
STRETCH = 3
"""The source may take this many times the phrase's length to say it."""

_FUNCTION_WORDS = set(
    "a about an and any are as at be by for from in is it its may of on or other our such that the their them "
    "they this to us we which with you your".split()
)
_AMOUNT_LABELS = {"CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"}


def locate_phrase(entity: Entity, places: Callable[[str], Iterable[Span]]) -> Span | None:
    """A short stretch of the source that has most of a phrase's content words, and all its names and numbers.

    `places` finds a normalized word in the source. None is also the answer for a name or an amount, which is no phrase.
    """
    spelled = {word: entity.text[start:end] for word, start, end in scan(entity.text) if word != STOP}
    content = {word for word in spelled if word not in _FUNCTION_WORDS and word[0].isalnum()}
    # The first word's capital may only be the sentence's.
    names = {w for w in content if w[0].isdigit() or (spelled[w][0].isupper() and w != next(iter(spelled)))}
    if len(spelled) < MIN_WORDS or 2 * len(names) >= len(content) or entity.label in _AMOUNT_LABELS:
        return None
    hits = sorted((start, end, word) for word in content for start, end in places(word))
    within, first = Counter[str](), 0
    best: tuple[int, Span] | None = None
    for _, end, word in hits:
        within[word] += 1
        while end - hits[first][0] > STRETCH * len(entity.text) or within[hits[first][2]] > 1:
            within -= Counter([hits[first][2]])
            first += 1
        if len(within) >= SHARE * len(content) and names <= set(within) and (best is None or len(within) > best[0]):
            best = len(within), (hits[first][0], end)
    return best[1] if best else None
