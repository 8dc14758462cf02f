"""Compares a summary's content words with those of its source and its reference, with no parser and no model."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import takewhile

import regex

from eros_extraction.sentences import Span, lines_and_sentences
from eros_extraction.speakers import turns
from eros_extraction.word_lists import NEGATIONS, stop_words
from eros_extraction.words import UNSPACED, WORD_CHARACTER
from eros_rewards.rouge import stems, tokens

KEYWORDS = 12
_HALF_WEIGHT_AT = 100
"""A word this far into the source counts half as much as the source's first word."""
_DENYING = frozenset(stems(" ".join(NEGATIONS) + " neither none denies negative"))
_CONTRASTING = frozenset(stems("but however although though"))
_WORD = regex.compile(rf"{WORD_CHARACTER}+(?:['’]t\b)?|{UNSPACED}", regex.VERSION1)
_MAX_DISTANCE = 3
"""Two content words of a sentence are near each other up to this many places apart."""
_CONVERSING = frozenset(stems("talk discuss"))
"""Speakers discuss a topic together, whichever of them names it."""
_REPORTING = _CONVERSING.union(stems("tell told ask explain describe announce report"))
"""A source seldom has these verbs. Penalizing them teaches "A and B have a headache" for "A tells B about a headache".

"Wants" and "recommends" make claims, and are not listed: without a penalty they become every sentence's verb.
"""

Fact = tuple[str, bool]
"""A fact is the stem of a content word, and whether the word is negated."""


@cache
def stop_stems() -> frozenset[str]:
    """Return the stemmed English stop words."""
    return frozenset(stem for word in stop_words() for stem in stems(word))


@lru_cache(maxsize=256)
def keywords(source: str) -> dict[str, float]:
    """Return the stems that the source uses most and earliest, with their weights."""
    weights: dict[str, float] = {}
    for at, stem in enumerate(stems(source)):
        if stem not in stop_stems():
            weights[stem] = weights.get(stem, 0) + 1 / (1 + at / _HALF_WEIGHT_AT)
    return dict(Counter(weights).most_common(KEYWORDS))


def keyword_recall(summary: str, source: str) -> float | None:
    """Return the weighted share of the source's keywords that the summary has, or None if there are no keywords."""
    weights = keywords(source)
    said = set(stems(summary))
    recalled = sum(weight for stem, weight in weights.items() if stem in said)
    return recalled / sum(weights.values()) if weights else None


@lru_cache(maxsize=256)
def reference_facts(reference: str, source: str) -> frozenset[Fact]:
    """Return the reference's facts, except those whose word the source lacks."""
    known = set(stems(source))
    return frozenset((stem, denied) for stem, denied in facts_of(reference) if stem in known)


def fact_recall(summary: str, reference: str, source: str) -> float | None:
    wanted = reference_facts(reference, source)
    return len(wanted.intersection(facts_of(summary))) / len(wanted) if wanted else None


def facts_of(text: str) -> Iterator[Fact]:
    """Yield the text's facts. A negation reaches to the end of its clause, as in NegEx (Chapman et al., 2001)."""
    for start, end in lines_and_sentences(text):
        for clause in text[start:end].split(";"):
            denied = False
            for stem in stems(clause):
                if stem in _DENYING or stem in _CONTRASTING:
                    denied = stem in _DENYING
                elif stem not in stop_stems():
                    yield stem, denied


def grounded_words(summary: str, source: str, reference: str = "") -> list[tuple[Span, bool]]:
    """Return the place of each content word, and whether it is grounded.

    A word is grounded if the source or the reference has it near the previous word that either text has at all. Such
    pairs stand in for the dependency arcs of Goyal and Durrett (2020). A sentence's first word need only occur, but
    not only in the turns of a speaker other than the sentence's subject. A word that its sentence repeats is not
    grounded, or a stutter would be rewarded.
    """
    known = _near_pairs(source), _near_pairs(reference)
    spoken = _words_by_speaker(source)

    def near(*words: str) -> bool:
        return any(frozenset(words) in pairs for pairs in known)

    found = []
    for words in _content_words(summary):
        subjects = set(takewhile(spoken.__contains__, (stem for stem, _ in words)))
        if len(subjects) > 1 and _CONVERSING.intersection(stem for stem, _ in words):
            subjects = set()
        said = list[str]()
        for stem, span in words:
            if stem in spoken or stem in _REPORTING:
                continue
            speakers = {speaker for speaker, own in spoken.items() if stem in own}
            misattributed = not said and speakers and not subjects <= speakers
            found.append((span, near(*said[-1:], stem) and stem not in said and not misattributed))
            if near(stem):
                said.append(stem)
    return found


@lru_cache(maxsize=64)
def _words_by_speaker(text: str) -> dict[str, set[str]]:
    """Map each speaker of a transcript, named by the last word of the turn's label, to that speaker's content words."""
    spoken: dict[str, set[str]] = {}
    labels = turns(text)
    for (start, end), (following, _) in zip(labels, [*labels[1:], (len(text), 0)], strict=False):
        own = spoken.setdefault("".join(stems(text[start:end])[-1:]), set())
        own.update(stem for words in _content_words(text[end:following]) for stem, _ in words)
    return spoken


@lru_cache(maxsize=64)
def _near_pairs(text: str) -> set[frozenset[str]]:
    """Return the pairs of content words that are near each other. A word is near itself."""
    return {
        frozenset((stem, other))
        for words in _content_words(text)
        for at, (stem, _) in enumerate(words)
        for other, _ in words[at : at + _MAX_DISTANCE + 1]
    }


def _content_words(text: str) -> Iterator[list[tuple[str, Span]]]:
    """Yield each sentence's stemmed content words with their places. A negation prefixes the next word with "not"."""
    for start, end in lines_and_sentences(text):
        content = []
        negation = ""
        for word in _WORD.finditer(text, start, end):
            if NEGATIONS.intersection(tokens(word[0])):
                negation = "not "
            elif own := [stem for stem in stems(word[0]) if stem not in stop_stems()]:
                content += [(negation + stem, word.span()) for stem in own]
                negation = ""
        yield content
