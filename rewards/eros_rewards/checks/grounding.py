"""Which of a summary's words stand beside one that its source, too, has them near.

It stands in for the arcs of Goyal and Durrett (2020), with no parser and no model, and so has a verdict for each word.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile

import regex

from eros_extraction.phrases import NEGATIONS
from eros_extraction.sentences import Span, lines_and_sentences
from eros_extraction.speakers import turns
from eros_extraction.words import UNSPACED, WORD_CHARACTER
from eros_rewards.checks.coverage import function_words
from eros_rewards.rouge import stems, tokens

_WORD = regex.compile(rf"{WORD_CHARACTER}+(?:['’]t\b)?|{UNSPACED}", regex.VERSION1)
_REACH = 3
"""Two content words of a sentence are near each other up to this many places apart."""
_CONVERSING = frozenset(stems("talk discuss"))
"""Speakers do this with a thing together, whichever of them names it."""
_REPORTING = _CONVERSING.union(stems("tell told ask explain describe announce report"))
"""A source seldom has these. Charged, they teach "A and B have a headache" in place of "A tells B about one".

A wish or a piece of advice is a claim. Free, "wants" and "recommends" become every sentence's verb.
"""


def grounded_words(summary: str, source: str, reference: str = "") -> list[tuple[Span, bool]]:
    """Each content word, and whether either text has it near the last one before it that they have at all.

    The first need only occur, but if the sentence opens with speakers, none of them may have left it to another to say.
    A word that its sentence has had already is not grounded, or a stutter would pay.
    """
    known = _near_pairs(source), _near_pairs(reference)
    spoken = _by_speaker(source)

    def near(*words: str) -> bool:
        return any(frozenset(words) in pairs for pairs in known)

    found = []
    for words in _sentences(summary):
        subjects = set(takewhile(spoken.__contains__, (stem for stem, _ in words)))
        if len(subjects) > 1 and _CONVERSING.intersection(stem for stem, _ in words):
            subjects = set()
        said = list[str]()
        for stem, span in words:
            if stem in spoken or stem in _REPORTING:
                continue
            misattributed = not said and _is_anothers(stem, subjects, spoken)
            found.append((span, near(*said[-1:], stem) and stem not in said and not misattributed))
            if near(stem):
                said.append(stem)
    return found


def _is_anothers(stem: str, subjects: set[str], spoken: dict[str, set[str]]) -> bool:
    sayers = {speaker for speaker, own in spoken.items() if stem in own}
    return bool(sayers) and not subjects <= sayers


@lru_cache(maxsize=64)
def _by_speaker(text: str) -> dict[str, set[str]]:
    """In a transcript, the content words of each speaker, who goes by the last word of the label."""
    spoken: dict[str, set[str]] = {}
    labels = turns(text)
    for (start, end), (following, _) in zip(labels, [*labels[1:], (len(text), 0)], strict=False):
        own = spoken.setdefault("".join(stems(text[start:end])[-1:]), set())
        own.update(stem for words in _sentences(text[end:following]) for stem, _ in words)
    return spoken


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
    """The stems of each one's content words, with their places. After a negation, a word is another word."""
    for start, end in lines_and_sentences(text):
        content = []
        negation = ""
        for word in _WORD.finditer(text, start, end):
            if NEGATIONS.intersection(tokens(word[0])):
                negation = "not "
            elif own := [stem for stem in stems(word[0]) if stem not in function_words()]:
                content += [(negation + stem, word.span()) for stem in own]
                negation = ""
        yield content
