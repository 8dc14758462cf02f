"""Checks for degenerate text: a name or a sentence that is said twice, and names with no sentence around them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex

from eros_extraction.entity import Entity
from eros_extraction.sentences import Span, sentence_spans
from eros_extraction.words import STOP, words
from eros_rewards.checks.finding import Finding
from eros_rewards.rouge import tokens

REPEATED_SENTENCE = "repeated sentence"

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


@dataclass(frozen=True)
class RepeatedSentenceCheck:
    """Finds a sentence that repeats an earlier one, or most of whose word pairs occur more often than in the source.

    `source` holds the words of each source sentence. The first copy of a source sentence is never a repeat.
    """

    source: Sequence[list[str]]
    split: Callable[[str], list[Span]] = sentence_spans

    def __call__(self, summary: str, entities: Sequence[Entity] = ()) -> list[Finding]:
        allowed = Counter(pair for sentence in self.source for pair in pairwise(sentence))
        said = Counter[tuple[str, str]]()
        kept = list[list[str]]()
        findings = []
        for start, end in self.split(summary):
            pairs = list(pairwise(sentence := tokens(summary[start:end])))
            overused = sum(said[pair] >= max(1, allowed[pair]) for pair in pairs)
            if sentence in kept or (2 * overused > len(pairs) and sentence not in self.source):
                findings.append(Finding(REPEATED_SENTENCE, summary[start:end], start, end))
            else:
                said.update(pairs)
                kept.append(sentence)
        return findings


def prose_score(summary: str, mentions: list[Entity], source_entities: list[Entity]) -> float:
    """Return 1 for a sentence, falling to 0 for a bare list of names, which would otherwise earn full entity rewards.

    One distinct ordinary word for every two mentions is enough for 1. The source's names are not ordinary
    words, because a tagger misses some of them in a list.
    """
    names = {word for entity in mentions + source_entities for word in words(entity.text)}
    ordinary = set(words(summary)) - names - _LIST_WORDS
    return min(1.0, 2 * len(ordinary) / max(1, len(mentions)))
