"""Lays out a text's normalized words and values, so that a look-up is one substring search."""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from eros_extraction.sentences import Span
from eros_extraction.separators import normalize_separators
from eros_extraction.values import Words, find_values
from eros_extraction.words import STOP, scan

_LETTERS_PER_CAPITAL = 1000


def terms(text: str) -> Iterator[tuple[list[Words], int, int]]:
    """Yield the readings and offsets of each word or value. A word's only reading is the word itself."""
    values = list(reversed(find_values(text)))
    done = 0
    for word, start, end in scan(text):
        if values and values[-1].start < end:
            value = values.pop()
            done = value.end
            yield value.readings, value.start, value.end
        if start >= done:
            yield [(word,)], start, end


class WordIndex:
    """Holds a text's words. An ambiguous value's other readings follow them, each as a sentence of its own."""

    def __init__(self, text: str) -> None:
        text = normalize_separators(text)
        words = list[str]()
        others = list[tuple[Words, int, int]]()
        self._starts = array("q")
        self._ends = array("q")  # A document can have millions of words.

        def place(reading: Words, start: int, end: int) -> None:
            words.extend(map(sys.intern, reading))
            self._starts.extend([start] * len(reading))
            self._ends.extend([end] * len(reading))

        for (first, *rest), start, end in terms(text):
            place(first, start, end)
            others += [((STOP, *other), start, end) for other in rest]
        for other in others:
            place(*other)
        self.text = text
        self.words = tuple(words)
        self.cased = sum(map(str.isupper, text[:5000])) * _LETTERS_PER_CAPITAL >= len(text[:5000])
        self._positions = array("q", accumulate((len(word) + 1 for word in words), initial=0))
        self._joined = f" {' '.join(self.words)} "

    def find(self, name: Words) -> Iterator[int]:
        """Yield the index of the name's first word, at each place where the name occurs."""
        needle = f" {' '.join(name)} "
        position = self._joined.find(needle)
        while position >= 0:
            yield bisect_left(self._positions, position)
            position = self._joined.find(needle, position + 1)

    def span(self, first: int, last: int) -> Span:
        """Return the character offsets of `words[first:last]`."""
        return self._starts[first], self._ends[last - 1]
