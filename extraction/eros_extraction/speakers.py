"""Finds a transcript's speakers, which taggers trained on news miss or mislabel: spaCy calls `#Person1#` money."""

from collections import Counter
from itertools import pairwise

import regex

from eros_extraction.separators import normalize_separators

Tagged = tuple[int, int, str]

NUMBERED = regex.compile(r"#\p{L}+_?\d+#|\b(?:Speaker|SPEAKER|Person|Participant)[ _]?(?:\d+|\p{Lu})\b")
"""Matches a numbered speaker anywhere, and so also in a summary, which has no turns."""
_TIME = r"^[ \t]*(?:[\[(]?[\d:.]{4,12}[\])]? )?"
_TURN = regex.compile(_TIME + r"(\p{Lu}[\w'’.-]*(?: \p{Lu}[\w'’.-]*){0,2}) ?:[ \t]+\S", regex.M)
_ANY_TURN = regex.compile(_TIME + r"([\p{L}#][\w'’.#-]*(?: [\w'’.-]+){0,3}) ?:[ \t]+\S", regex.M)
_PLACEHOLDER = regex.compile(r"#Person_?\d+#")
ORDINARY_NAMES = "Alex Sam Jordan Taylor Robin Casey Morgan Jamie Riley Quinn Avery Drew".split()


def with_ordinary_names(*texts: str) -> list[str]:
    """Give each speaker such as `#Person1#` a name that no text has. Spaces before the name keep every offset."""
    joined = " ".join(texts)
    unused = (name for name in ORDINARY_NAMES if name not in joined)
    names = dict(zip(sorted(set(_PLACEHOLDER.findall(joined))), unused, strict=False))
    return [_PLACEHOLDER.sub(lambda found: names.get(found[0], found[0]).rjust(len(found[0])), text) for text in texts]


def with_speakers(text: str, spans: list[Tagged]) -> list[Tagged]:
    """Return `spans` with a PERSON for each speaker, in place of any span that overlaps the speaker."""
    speakers = sorted({*(found.span() for found in NUMBERED.finditer(text)), *_speakers(text, _TURN)})
    taken = {at for start, end in speakers for at in range(start, end)}
    others = [span for span in spans if taken.isdisjoint(range(span[0], span[1]))]
    return sorted(others + [(start, end, "PERSON") for start, end in speakers])


def turns(text: str) -> list[tuple[int, int]]:
    """Return the span of each turn's label in a transcript, including labels such as "project manager"."""
    return _speakers(normalize_separators(text), _ANY_TURN)


def _speakers(text: str, turn: regex.Pattern[str]) -> list[tuple[int, int]]:
    """Return the labels that start lines, as in "Amanda: Hi", if most lines are turns and some speaker returns."""
    found = list(turn.finditer(text))
    returns = Counter(later[1] for before, later in pairwise(found) if later[1] != before[1])
    returns.update(first[1] for first in found[:1])
    lines = sum(bool(line.strip()) for line in text.splitlines())
    if max(returns.values(), default=0) < 2 or 2 * len(found) <= lines:
        return []
    return [label.span(1) for label in found]
