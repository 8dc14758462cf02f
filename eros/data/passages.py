"""Chooses, with no training, the passages of a long document that a model reads in its place."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Sequence

from eros.data.picker import sentences
from eros_extraction.sentences import Span

_WORDS = 50
"""A passage consists of complete sentences, and has at least this many words."""
_LEAD_SHARE = 0.3
"""This share of the budget goes to the opening, which says what a document is about."""


def choose_passages(document: str, room: int, size: Callable[[str], int], including: Sequence[Span] = ()) -> list[Span]:
    """Return passages in the document's order, whose `size` adds up to at most `room`.

    The spans in `including` are taken first, then the opening, and then greedily the passage that adds the most
    recurring words for its size. A word's worth is halved each time that it is taken.
    """
    spans, words = _passages(document)
    sizes = [size(" " + document[start:end]) for start, end in spans]
    spread = Counter(w for own in words for w in own)
    worth = {word: math.log(count) * math.log((len(spans) + 1) / count) for word, count in spread.items()}
    chosen = set[int]()
    left = room

    def take(at: int) -> None:
        nonlocal left
        if at not in chosen and sizes[at] <= left:
            chosen.add(at)
            left -= sizes[at]
            worth.update({word: worth[word] / 2 for word in words[at]})

    def negative_gain(at: int) -> float:
        return -math.fsum(worth[word] for word in words[at]) / max(1, sizes[at])

    for at, (start, end) in enumerate(spans):
        if any(start < to and place < end for place, to in including):
            take(at)
    for at in range(len(spans)):
        if room - left >= _LEAD_SHARE * room:
            break
        take(at)
    waiting = sorted((negative_gain(at), at) for at in range(len(spans)) if at not in chosen)
    while waiting:  # Gains only fall, so a passage that still leads after its gain is updated is the best.
        _, at = heapq.heappop(waiting)
        if sizes[at] <= left and waiting and (now := negative_gain(at), at) > waiting[0]:
            heapq.heappush(waiting, (now, at))
        else:
            take(at)
    return [spans[at] for at in sorted(chosen)]


def _passages(document: str) -> tuple[list[Span], list[set[str]]]:
    """Split the document into passages and their words. A lead-in, such as "We collect:", stays with what follows."""
    found = sentences(document)
    spans = list[Span]()
    words = list[set[str]]()
    count = _WORDS
    for (start, end), own in zip(found.spans, found.words, strict=True):
        if count >= _WORDS and not (spans and document[spans[-1][1] - 1] == ":" and count < 2 * _WORDS):
            spans.append((start, end))
            words.append(set())
            count = 0
        spans[-1] = (spans[-1][0], end)
        count += len(own)
        words[-1].update(own)
    return spans, words
