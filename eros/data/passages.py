"""Chooses, with no training, the passages of a long document that a model reads in its place."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Sequence

from eros.data.picker import sentences
from eros_extraction.sentences import Span

_WORDS = 50
"""A passage is whole sentences, of at least this many words."""
_LEAD_SHARE = 0.3
"""Of the room. A document's opening says what it is about."""


def choose_passages(document: str, room: int, size: Callable[[str], int], including: Sequence[Span] = ()) -> list[Span]:
    """In the document's order, and within `room` by `size`: the places `including`, the opening, and then in turn
    the passage that adds most of the document's recurring words for its size. A word counts less each time."""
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

    def loss(at: int) -> float:
        return -math.fsum(worth[word] for word in words[at]) / max(1, sizes[at])

    for at, (start, end) in enumerate(spans):
        if any(start < to and place < end for place, to in including):
            take(at)
    for at in range(len(spans)):
        if room - left >= _LEAD_SHARE * room:
            break
        take(at)
    waiting = sorted((loss(at), at) for at in range(len(spans)) if at not in chosen)
    while waiting:  # A passage's gain only falls, so one that still leads when it is looked at again is the best.
        _, at = heapq.heappop(waiting)
        if sizes[at] <= left and waiting and (now := loss(at), at) > waiting[0]:
            heapq.heappush(waiting, (now, at))
        else:
            take(at)
    return [spans[at] for at in sorted(chosen)]


def _passages(document: str) -> tuple[list[Span], list[set[str]]]:
    """A lead-in, such as "We collect:", stays with what follows."""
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
