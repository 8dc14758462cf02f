"""Finds the sentences of a document that bear on a claim, by their words, in time linear in its length."""

import math
from collections import defaultdict
from functools import lru_cache

import regex

from eros.extraction.sentences import Span, sentence_spans, stripped
from eros.rewards.rouge import stems

PASSAGE_CHARS = 900
"""About 150 words."""

_MAX_UNIT_CHARS = 450
# A line of its own, as a heading, a list item or a speaker's turn is. A wrapped line goes on in lower case.
_LINE = regex.compile(r"(?:[^\n]|\n(?=[^\S\n]*\p{Ll}))+")
_PIECE = regex.compile(
    rf"\S(?:.{{0,{_MAX_UNIT_CHARS}}}\Z|.{{150,{_MAX_UNIT_CHARS}}}(?<=[,;:.])(?=\s)|.{{0,{_MAX_UNIT_CHARS}}}(?=\s)"
    rf"|.{{{_MAX_UNIT_CHARS}}})",
    regex.DOTALL,
)
_COVERED = 0.3
"""What a word still counts for once a chosen sentence has it, so that the next is chosen for the others."""
_SHORTLIST = 40


def lines_and_sentences(text: str) -> list[Span]:
    lines = (line.span() for start, end in sentence_spans(text) for line in _LINE.finditer(text, start, end))
    return [(start, end) for start, end in (stripped(text, *line) for line in lines) if start < end]


def units(text: str) -> list[Span]:
    """Its sentences and lines. A very long one is cut in pieces, after a comma or its like where it has one."""
    lines = lines_and_sentences(text)
    return [stripped(text, *piece.span()) for start, end in lines for piece in _PIECE.finditer(text, start, end)]


class EvidenceIndex:
    def __init__(self, document: str) -> None:
        self.document, self.spans = document, units(document)
        self._stems = [set(stems(document[start:end])) for start, end in self.spans]
        self._postings: dict[str, list[int]] = defaultdict(list)
        for at, found in enumerate(self._stems):
            for stem in found:
                self._postings[stem].append(at)

    def search(self, query: str, chars: int = PASSAGE_CHARS) -> list[Span]:
        """Sentences of at most `chars` in all, the most relevant first. Together they cover the query's rare words."""
        count = len(self.spans)
        weights = {
            stem: math.log(1 + count / len(self._postings[stem])) for stem in stems(query) if stem in self._postings
        }
        totals = defaultdict[int, float](float)
        for stem, weight in weights.items():
            for at in self._postings[stem]:
                totals[at] += weight
        shortlist, chosen = sorted(totals, key=lambda at: (-totals[at], at))[:_SHORTLIST], list[int]()

        def take(at: int) -> None:
            nonlocal chars
            if 0 <= at < count and at not in chosen and (size := self.spans[at][1] - self.spans[at][0]) <= chars:
                chosen.append(at)
                chars -= size

        while shortlist:
            best = max(shortlist, key=lambda at: (math.fsum(weights.get(stem, 0) for stem in self._stems[at]), -at))
            shortlist.remove(best)
            take(best)
            if best in chosen:
                weights |= {stem: weights[stem] * _COVERED for stem in self._stems[best] & weights.keys()}
            if chosen == [best]:
                take(best - 1)  # It often holds what the best sentence's pronouns refer to.
        for at in range(min(count, _SHORTLIST)):
            take(at)
        return [self.spans[at] for at in chosen]

    def passage(self, spans: list[Span]) -> str:
        """Their text, in the document's order."""
        return " ".join(" ".join(self.document[start:end].split()) for start, end in sorted(spans))


evidence_index = lru_cache(maxsize=64)(EvidenceIndex)
"""A document is indexed once for all its summaries."""
