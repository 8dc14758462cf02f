"""The one decoding loop: generate candidates, check them, choose one, and go round again while a check fails."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from transformers import GenerationConfig, LogitsProcessor

from eros.data.batches import SourceBatch
from eros.data.preparation import Prepared
from eros.extraction.entity import Extractor
from eros.generation.repeats import drop_repeated_sentences
from eros.generation.search import generate
from eros.generation.summary import Completion, expand_copies
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel
from eros.rewards.checks.finding import Check
from eros.terminal import progress_bar

_BATCHES_SORTED_TOGETHER = 8
_TOKENS_PER_ROW = 2048
"""Longer documents go in smaller batches, so that `batch_size` bounds the memory."""


class Reviser(ABC):
    """Has a row generated again while its checks fail. `at` is the row's index among those that the loop was given."""

    max_rounds: int
    generation: GenerationConfig
    num_candidates: int = 1
    keeps_repeats: bool = False
    """Whether it needs a picker model's repeated sentences left in."""

    @abstractmethod
    def checks(self, at: int) -> Sequence[Check]:
        """They are run on every candidate, whichever reviser asked for it."""

    @abstractmethod
    def logits_processor(self, rows: Sequence[int]) -> LogitsProcessor | None:
        """Its rule for generating these rows now, if it has one."""

    @abstractmethod
    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        """Tighten the rule by what the last candidates got wrong. Returns whether to generate again."""

    @abstractmethod
    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        """The new best. `candidates` come likeliest first."""


@dataclass(frozen=True)
class DecodingLoop:
    """The revisers take their turns in order. Each one's rule and checks still hold in the turns of the others."""

    model: SpanCopyModel
    extractor: Extractor
    rows: Sequence[Prepared]
    generation: GenerationConfig
    revisers: Sequence[Reviser] = ()

    @torch.no_grad()
    def run(self, batch_size: int) -> list[Completion]:
        """One for each row, in order."""
        model, rows, done = self.model.eval(), self.rows, dict[int, Completion]()
        # Rows of like length are decoded together, to save padding.
        waiting = sorted(range(len(rows)), key=lambda at: len(rows[at].source.ids), reverse=True)
        while waiting:
            count = max(1, min(batch_size, batch_size * _TOKENS_PER_ROW // len(rows[waiting[0]].source.ids)))
            batch, waiting = waiting[:count], waiting[count:]
            memory = model.encode(SourceBatch.of([rows[at].source for at in batch]).to(model.device))
            done |= self._decode(batch, memory)
            for at, scores in zip(batch, [] if memory.relevance is None else memory.relevance.sigmoid(), strict=False):
                done[at] = replace(done[at], relevance=scores[: len(rows[at].source.candidates)].tolist())
        return [done[at] for at in range(len(rows))]

    def _decode(self, batch: list[int], memory: Memory) -> dict[int, Completion]:
        best = {at: first for at, [first] in self._candidates(batch, memory, self.generation, 1).items()}
        for reviser in self.revisers:
            failing = [at for at in batch if reviser.revise(at, best[at], [best[at]])]
            for _ in range(reviser.max_rounds):
                if not failing:
                    break
                sources = memory.rows([batch.index(at) for at in failing])
                candidates = self._candidates(failing, sources, reviser.generation, reviser.num_candidates)
                best |= {at: reviser.choose(at, best[at], candidates[at]) for at in failing}
                failing = [at for at in failing if reviser.revise(at, best[at], candidates[at])]
        return best

    def _candidates(
        self, batch: list[int], memory: Memory, generation: GenerationConfig, count: int
    ) -> dict[int, list[Completion]]:
        """Generate `count` for each row, and check them."""
        processors = [rule for reviser in self.revisers if (rule := reviser.logits_processor(batch))]
        indices = [at for at in batch for _ in range(count)]
        rows, actions = [self.rows[at] for at in indices], generate(self.model, memory, generation, processors, count)
        if not generation.min_new_tokens and not any(reviser.keeps_repeats for reviser in self.revisers):
            actions = [drop_repeated_sentences(self.model, *pair) for pair in zip(rows, actions, strict=True)]
        candidates: dict[int, list[Completion]] = {at: [] for at in batch}
        for at, completion in zip(
            indices, expand_copies(self.model.vocabulary, self.extractor, rows, actions), strict=True
        ):
            checks, summary = (check for reviser in self.revisers for check in reviser.checks(at)), completion.summary
            findings = [finding for check in checks for finding in check(str(summary), summary.entities)]
            candidates[at].append(replace(completion, findings=findings))
        return candidates


def in_groups(count: int, batch_size: int) -> Iterator[slice]:
    """Runs of rows for one loop each, under a progress bar. The first are short, so that results come at once."""
    start, batches = 0, 1
    with progress_bar("Summarizing", count) as bar:
        while start < count:
            end = min(count, start + batches * batch_size)
            yield slice(start, end)
            bar.update(end - start)
            start, batches = end, min(2 * batches, _BATCHES_SORTED_TOGETHER)
