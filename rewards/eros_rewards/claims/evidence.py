"""Finds the sentences of a document that bear on a claim, by their words, in time linear in its length."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from functools import lru_cache

from eros_extraction.sentences import Span, units
from eros_rewards.rouge import stems

PASSAGE_CHARS = 900
"""A passage of this length has about 150 words."""

_COVERED = 0.3
"""A word keeps this share of its weight once a chosen sentence has it, so the next sentence covers other words."""
_SHORTLIST = 40
_UNTICKED = re.compile(r"^[ \t•*-]*(?:☐|\[ \])[^☒☑✓✔\n]*$", re.MULTILINE)
"""This matches a form's line whose box is not ticked, which the document therefore does not assert."""


class EvidenceIndex:
    def __init__(self, document: str) -> None:
        self.document = document
        unticked = {at for line in _UNTICKED.finditer(document) for at in range(*line.span())}
        self.spans = [span for span in units(document) if span[0] not in unticked]
        self._stems = [set(stems(document[start:end])) for start, end in self.spans]
        self._postings: dict[str, list[int]] = defaultdict(list)
        for at, found in enumerate(self._stems):
            for stem in found:
                self._postings[stem].append(at)

    def search(
        self,
        query: str,
        chars: int = PASSAGE_CHARS,
        similarities: Sequence[float] = (),
        companions: Callable[[int], Sequence[int]] = lambda at: (),
    ) -> list[Span]:
        """Return sentences of at most `chars` in all that cover the query's rare words, the most relevant first.

        A sentence's embedding similarity, up to 1, counts as that share of the words. Its `companions` come with it.
        """
        count = len(self.spans)
        known = [stem for stem in stems(query) if stem in self._postings]
        weights = {stem: math.log(1 + count / len(self._postings[stem])) for stem in known}
        total_weight = math.fsum(weights.values()) or 1.0
        meaning = {at: total_weight * value for at, value in enumerate(similarities)}
        totals = defaultdict[int, float](float, meaning)
        for stem, weight in weights.items():
            for at in self._postings[stem]:
                totals[at] += weight
        shortlist = sorted(totals, key=lambda at: (-totals[at], at))[:_SHORTLIST]
        chosen = list[int]()

        def take(at: int) -> None:
            nonlocal chars
            if 0 <= at < count and at not in chosen and (size := self.spans[at][1] - self.spans[at][0]) <= chars:
                chosen.append(at)
                chars -= size

        def relevance(at: int) -> tuple[float, int]:
            return math.fsum(weights.get(stem, 0) for stem in self._stems[at]) + meaning.get(at, 0), -at

        while shortlist:
            best = max(shortlist, key=relevance)
            shortlist.remove(best)
            take(best)
            if best in chosen:
                weights |= {stem: weights[stem] * _COVERED for stem in self._stems[best] & weights.keys()}
                is_first = chosen == [best]
                for at in companions(best):
                    take(at)
                if is_first:
                    take(best - 1)  # The sentence before often holds what the pronouns refer to.
        for at in range(min(count, _SHORTLIST)):
            take(at)
        return [self.spans[at] for at in chosen]

    def parts(self, size: int = PASSAGE_CHARS, length: Callable[[str], int] = len) -> list[list[Span]]:
        """Split the document into runs of sentences, each of at most `size` in all."""
        runs = list[list[Span]]()
        room = 0
        for start, end in self.spans:
            needed = length(self.document[start:end])
            if needed > room or not runs:
                runs.append([])
                room = size
            runs[-1].append((start, end))
            room -= needed
        return runs

    def with_all(self, wanted: Set[str]) -> list[Span]:
        """Return the sentences that have all of these stems."""
        return [span for span, own in zip(self.spans, self._stems, strict=True) if wanted and wanted <= own]

    def passage(self, spans: list[Span]) -> str:
        """Join the sentences' texts in the document's order."""
        return " ".join(" ".join(self.document[start:end].split()) for start, end in sorted(spans))


evidence_index = lru_cache(maxsize=64)(EvidenceIndex)
"""A document is indexed once for all its summaries."""
