"""Which of a summary's words stand beside one that its source, too, has them near.

It stands in for the arcs of Goyal and Durrett (2020), with no parser and no model, and so has a verdict for each word.
"""

from collections.abc import Iterator
from functools import lru_cache

import regex

from eros_extraction.sentences import Span, lines_and_sentences
from eros_extraction.words import UNSPACED, WORD_CHARACTER
from eros_rewards.checks.coverage import function_words
from eros_rewards.rouge import stems

_WORD = regex.compile(rf"{WORD_CHARACTER}+|{UNSPACED}", regex.VERSION1)
_REACH = 3
"""Two content words of a sentence are near each other up to this many places apart."""


def grounded_words(summary: str, *texts: str) -> list[tuple[Span, bool]]:
    """Each content word, and whether one of `texts` has it near the one before it. The first need only occur."""
    known = list(map(_near_pairs, texts))
    found = []
    for words in _sentences(summary):
        for (before, _), (stem, span) in zip([words[0], *words], words, strict=False):
            found.append((span, any(frozenset((before, stem)) in pairs for pairs in known)))
    return found


@lru_cache(maxsize=64)
def _near_pairs(text: str) -> set[frozenset[str]]:
    """A word is near itself."""
    return {
        frozenset((stem, other))
        for words in _sentences(text)
        for at, (stem, _) in enumerate(words)
        for other, _ in words[at : at + _REACH + 1]
    }


def _sentences(text: str) -> Iterator[list[tuple[str, Span]]]:
    """The stems of each one's content words, with their places."""
    for start, end in lines_and_sentences(text):
        words = [(stem, word.span()) for word in _WORD.finditer(text, start, end) for stem in stems(word[0])]
        if content := [(stem, span) for stem, span in words if stem not in function_words()]:
            yield content
