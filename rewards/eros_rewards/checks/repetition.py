"""Checks for degenerate text: a name or a sentence that is said twice, and names with no sentence around them."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from eros_extraction.entity import Entity
from eros_extraction.sentences import sentence_spans
from eros_extraction.words import STOP, words

_LIST_WORDS = {"and", "or", "the", STOP}
_NAME_WORD = regex.compile(r"\b\p{Lu}[\p{L}\p{N}]+")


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
