"""Generates candidates, checks them, chooses one, and generates again while a check fails."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from transformers import GenerationConfig, LogitsProcessor

from eros.data.batches import SourceBatch
from eros.data.preparation import Prepared
from eros.generation.beam_search import generate
from eros.generation.ctranslate import CTranslate2Search
from eros.generation.repeats import drop_repeated_sentences
from eros.generation.summary import Completion, expand_copies
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel
from eros.terminal import progress_bar
from eros_extraction.batching import batches_by_length
from eros_extraction.entity import Extractor

_BATCHES_SORTED_TOGETHER = 8
_TOKENS_PER_ROW = 2048
"""Longer documents go in smaller batches, so that `batch_size` bounds the memory."""

Candidates = dict[int, list[Completion]]
"""Each row's candidates are listed under the row's index."""


class Reviser(ABC):
    """Has a row generated again while its checks fail. `at` is the row's index among the loop's rows."""

    max_rounds: int
    generation: GenerationConfig
    num_candidates: int = 1
    steers: bool = False
    """If true, its logits processor shapes every draft and candidate, and no repeated sentence is dropped from them."""

    @abstractmethod
    def check(self, candidates: Candidates) -> None:
        """Record on each candidate where it falls short. This runs on every candidate from this reviser's turn on."""

    def logits_processor(self, rows: Sequence[int]) -> LogitsProcessor | None:
        return None

    def edits(self, at: int, candidates: Sequence[Completion]) -> list[list[int]]:
        """Return the actions of further candidates, made by editing the `candidates` that have been checked."""
        return []

    @abstractmethod
    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        """Tighten the rules by what the last candidates got wrong, and return whether to generate again."""

    @abstractmethod
    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        """Return the row's new best summary. `candidates` come likeliest first."""


@dataclass(frozen=True)
class DecodingLoop:
    """Gives the revisers their turns in order. Each reviser's checks still apply in the later turns."""

    model: SpanCopyModel
    extractor: Extractor
    rows: Sequence[Prepared]
    generation: GenerationConfig
    revisers: Sequence[Reviser] = ()
    search: CTranslate2Search | None = None
    """If set, CTranslate2 searches in place of transformers. It takes no logits processors."""

    @torch.no_grad()
    def run(self, batch_size: int) -> list[Completion]:
        """Return one completion for each row, in order."""
        model = self.model.eval()
        rows = self.rows
        done = dict[int, Completion]()
        lengths = [len(row.source.ids) for row in rows]
        for batch in batches_by_length(lengths, max_rows=batch_size, max_tokens=batch_size * _TOKENS_PER_ROW):
            sources = SourceBatch.of([rows[at].source for at in batch]).to(model.device)
            memory = Memory(sources.ids) if self.search else model.encode(sources)
            done |= self._decode(batch, memory)
            if memory.relevance is not None:
                for at, scores in zip(batch, memory.relevance.sigmoid(), strict=True):
                    done[at].relevance = scores[: len(rows[at].source.candidates)].tolist()
        return [done[at] for at in range(len(rows))]

    def _decode(self, batch: list[int], memory: Memory) -> dict[int, Completion]:
        best = {at: first for at, [first] in self._expand(self._generate(batch, memory, None), turn=0).items()}
        for turn, reviser in enumerate(self.revisers, start=1):
            reviser.check({at: [draft] for at, draft in best.items()})
            failing = [at for at in batch if reviser.revise(at, best[at], [best[at]])]
            for _ in range(reviser.max_rounds):
                if not failing:
                    break
                actions = self._generate(failing, memory.rows([batch.index(at) for at in failing]), reviser)
                found = self._expand(actions, turn)
                edits = {at: reviser.edits(at, [best[at], *found[at]]) for at in failing}
                edited = self._expand(edits, turn)
                best |= {at: reviser.choose(at, best[at], found[at] + edited[at]) for at in failing}
                failing = [at for at in failing if reviser.revise(at, best[at], found[at])]
        return best

    def _generate(self, batch: list[int], memory: Memory, current: Reviser | None) -> dict[int, list[list[int]]]:
        """Return the actions of each row's candidates for the `current` reviser, or else of its first draft."""
        generation, count = (current.generation, current.num_candidates) if current else (self.generation, 1)
        rules = (reviser.logits_processor(batch) for reviser in self.revisers if reviser.steers or reviser is current)
        texts = [self.rows[at].example.document for at in batch]
        sources = [self.rows[at].source for at in batch]
        if self.search:
            actions = self.search(sources, texts, generation, count)
        else:
            actions = generate(self.model, memory, texts, generation, list(filter(None, rules)), count, sources=sources)
        groups = {at: actions[n * count : (n + 1) * count] for n, at in enumerate(batch)}
        if not generation.min_new_tokens and not any(reviser.steers for reviser in self.revisers):
            for at, group in groups.items():
                groups[at] = [drop_repeated_sentences(self.model, self.rows[at], taken) for taken in group]
        return groups

    def _expand(self, actions: dict[int, list[list[int]]], turn: int) -> Candidates:
        """Turn actions into candidates, which the first `turn` revisers check."""
        rows = [self.rows[at] for at, group in actions.items() for _ in group]
        flat = [taken for group in actions.values() for taken in group]
        completions = iter(expand_copies(self.model.vocabulary, self.extractor, rows, flat))
        candidates = {at: list(islice(completions, len(group))) for at, group in actions.items()}
        for reviser in self.revisers[:turn]:
            reviser.check(candidates)
        return candidates


def in_groups(count: int, batch_size: int) -> Iterator[slice]:
    """Yield the rows for one loop at a time, under a progress bar. Groups start small, so that results come early."""
    start = 0
    batches = 1
    with progress_bar("Summarizing", count) as bar:
        while start < count:
            end = min(count, start + batches * batch_size)
            yield slice(start, end)
            bar.update(end - start)
            start = end
            batches = min(2 * batches, _BATCHES_SORTED_TOGETHER)
