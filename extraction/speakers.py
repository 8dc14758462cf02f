"""A transcript's speakers, which taggers of news miss or mislabel: spaCy calls `#Person1#` money."""

from collections import Counter
from itertools import pairwise

import regex

Tagged = tuple[int, int, str]

_NUMBERED = regex.compile(r"#\p{L}+_?\d+#|\b(?:Speaker|SPEAKER|Person|Participant)[ _]?(?:\d+|\p{Lu})\b")
"""A speaker by its form alone, and so also in a summary, which has no turns."""
_TURN = regex.compile(
    r"^[ \t]*(?:[\[(]?[\d:.]{4,12}[\])]? )?(\p{Lu}[\w'’.-]*(?: \p{Lu}[\w'’.-]*){0,2}) ?:[ \t]+\S", regex.M
)


def with_speakers(text: str, spans: list[Tagged]) -> list[Tagged]:
    """`spans`, with a PERSON for each speaker in place of whatever overlaps it."""
    speakers = sorted({*(found.span() for found in _NUMBERED.finditer(text)), *_named_speakers(text)})
    taken = {at for start, end in speakers for at in range(start, end)}
    others = [span for span in spans if taken.isdisjoint(range(span[0], span[1]))]
    return sorted(others + [(start, end, "PERSON") for start, end in speakers])


def _named_speakers(text: str) -> list[tuple[int, int]]:
    """Those who open a line, as in "Amanda: Hi", if most lines are turns and someone comes back after another."""
    turns = list(_TURN.finditer(text))
    returns = Counter(turn[1] for before, turn in pairwise(turns) if turn[1] != before[1])
    returns.update(turn[1] for turn in turns[:1])
    lines = sum(bool(line.strip()) for line in text.splitlines())
    if max(returns.values(), default=0) < 2 or 2 * len(turns) <= lines:
        return []
    return [turn.span(1) for turn in turns]
