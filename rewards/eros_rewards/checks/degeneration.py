"""Checks for text that repeats itself, is a heap of names, is unfinished or hedges. It does not check grammar."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from eros_extraction.entity import Entity
from eros_extraction.sentences import Span, has_final_stop, sentence_spans
from eros_extraction.separators import normalize_separators
from eros_extraction.words import STOP, words
from eros_rewards.checks.content_words import stop_stems
from eros_rewards.rouge import stems

_LIST_WORDS = {"and", "or", "the", STOP}
_NAME_WORD = regex.compile(r"\b\p{Lu}[\p{L}\p{N}]+")

_MIN_STOP_WORD_SHARE = 0.2
_MOST_REPEATS = 0.2
"""The penalty for repetition is full when this share of the word pairs are repeats."""

_HEDGE = regex.compile(
    r"\b(?:discuss(?:es|ed|ing)?"
    r"|(?:ask(?:s|ed|ing)?|tell(?:s|ing)?|told)(?: [^\s,.]+){0,2}? about"
    r"|(?:talk(?:s|ed|ing)?|speak(?:s|ing)?|spoke|chat(?:s|ted|ting)?|conversation|discussion)"
    r"(?: (?:to|with|between)(?: \S+){1,3}?)? (?:about|on|of|over|regarding))\b",
    regex.IGNORECASE,
)


def repeated_names(summary: str, entities: Sequence[Entity]) -> list[Entity]:
    """Return each mention that has a capitalized word twice, or whose sentence has had all its capitalized words."""
    starts = [start for start, _ in sentence_spans(summary)]
    repeated = []
    for mention in entities:
        sentence_start = max((at for at in starts if at <= mention.start), default=0)
        earlier = _NAME_WORD.findall(summary[sentence_start : mention.start].rpartition("\n")[2])
        own = _NAME_WORD.findall(mention.text)
        if own and (len(set(own)) < len(own) or set(own) <= set(earlier)):
            repeated.append(mention)
    return repeated


def repeated_sentences(summary: Sequence[list[str]], source: Sequence[list[str]]) -> list[bool]:
    """Flag each sentence that repeats an earlier one, or most of whose word pairs occur more often than in the source.

    Both texts are given as the words of each sentence. The first copy of a source sentence is never a repeat.
    """
    allowed = Counter(pair for sentence in source for pair in pairwise(sentence))
    said = Counter[tuple[str, str]]()
    kept = list[list[str]]()
    repeats = []
    for sentence in summary:
        pairs = list(pairwise(sentence))
        overused = sum(said[pair] >= max(1, allowed[pair]) for pair in pairs)
        repeats.append(sentence in kept or (2 * overused > len(pairs) and sentence not in source))
        if not repeats[-1]:
            said.update(pairs)
            kept.append(sentence)
    return repeats


def prose_score(summary: str, mentions: list[Entity], source_entities: list[Entity]) -> float:
    """Return 1 for a sentence, falling to 0 for a bare list of names, which would otherwise earn full entity rewards.

    One distinct ordinary word for every two mentions is enough for 1. The source's names are not ordinary
    words, because a tagger misses some of them in a list.
    """
    names = {word for entity in mentions + source_entities for word in words(entity.text)}
    ordinary = set(words(summary)) - names - _LIST_WORDS
    return min(1.0, 2 * len(ordinary) / max(1, len(mentions)))


def disfluency(summary: str, reference: str | None = None) -> float:
    """Return the worst of three faults, from 0 to 1: the text is unfinished, repeats word pairs, or lacks stop words.

    Each fault is reduced by the same fault in `reference`, which shows the data's style: headlines or lists, for one.
    """
    if not stems(summary):
        return 1.0
    usual = _faults(reference) if reference and stems(reference) else (0.0, 0.0, 0.0)
    worst = max(fault - allowed for fault, allowed in zip(_faults(summary), usual, strict=True))
    return min(1.0, max(0.0, worst))


def _faults(text: str) -> tuple[float, float, float]:
    text = normalize_separators(text)
    stemmed = stems(text)
    pairs = [pair for pair in pairwise(stemmed) if not stop_stems().issuperset(pair)]
    repeated = 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
    stop_word_share = sum(word in stop_stems() for word in stemmed) / len(stemmed)
    unfinished = not has_final_stop(text.rstrip())
    return float(unfinished), repeated / _MOST_REPEATS, max(0.0, 1 - stop_word_share / _MIN_STOP_WORD_SHARE)


def find_hedge(text: str, source: str) -> Span | None:
    """Return the words that report a talk, unless the source has them too: it may report a discussion itself."""
    return next((found.span() for found in _HEDGE.finditer(text) if found[0].casefold() not in source.casefold()), None)
