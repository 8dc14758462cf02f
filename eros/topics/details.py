"""Counts the details that make a sentence worth quoting: a party, a period of time or a kind of data."""

import re
from collections import Counter
from collections.abc import Sequence

from eros_rewards.rouge import stems

_CAPITALIZED = re.compile(r"(?<=[a-z,] )[A-Z][a-z]\w+")
_LOWER_CASE = re.compile(r"(?<![\w./@-])[a-z]+")
_PERIOD = re.compile(r"\b(?:\d+|one|two|three|six|thirty|ninety)\W+(?:hour|day|week|month|year)s?\b")
_DATA = re.compile(
    r"\b(?:IP address|e-?mail address|location|phone number|credit card|payment|health|biometric|contacts)"
)
_LABEL = re.compile(r"^\W*(?:\w[\w-]* ){0,5}\w+:")
_OWN_NAME_SHARE = 0.05
_OWN_NAME_LEAST = 5
"""A name in this many sentences, and in `_OWN_NAME_SHARE` of them, is the author's own or a defined term."""


def details(sentences: Sequence[str]) -> list[int]:
    """Return, for each of a document's sentences, how many of the three kinds of detail it has."""
    ordinary = set(stems(" ".join(_LOWER_CASE.findall(" ".join(sentences)))))
    names = [set(stems(" ".join(_CAPITALIZED.findall(_LABEL.sub("", text))))) - ordinary for text in sentences]
    counts = Counter(name for found in names for name in found)
    most = max(_OWN_NAME_LEAST, _OWN_NAME_SHARE * len(sentences))
    return [
        any(counts[name] < most for name in found) + bool(_PERIOD.search(text)) + bool(_DATA.search(text))
        for text, found in zip(sentences, names, strict=True)
    ]
