"""The one decoding loop: generate candidates, check them, choose one, and go round again while a check fails."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
from eros_rewards.checks.finding import Check

_BATCHES_SORTED_TOGETHER = 8
_TOKENS_PER_ROW = 2048
"""Longer documents go in smaller batches, so that `batch_size` bounds the memory."""


class Reviser(ABC):
    """Has a row generated again while its checks fail. `at` is the row's index among those that the loop was given."""

    max_rounds: int
    generation: GenerationConfig
    num_candidates: int = 1
    steers: bool = False
    """If true, its logits processor shapes every draft and candidate, and no repeated sentence is dropped from them."""

    @abstractmethod
    def checks(self, at: int) -> Sequence[Check]:
        """They are run on every candidate, from this reviser's turn on."""

    def logits_processor(self, rows: Sequence[int]) -> LogitsProcessor | None:
        return None

    def before_checks(self, candidates: Sequence[Completion]) -> None:  # noqa: B027
        """For checks that are faster on a whole batch."""

    def edits(self, at: int, candidates: Sequence[Completion]) -> list[list[int]]:
        """The actions of further candidates, made from those that have been checked."""
        return []

    @abstractmethod
    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        """Tighten the rule by what the last candidates got wrong. Returns whether to generate again."""

    @abstractmethod
    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        """The new best. `candidates` come likeliest first."""


@dataclass(frozen=True)
class DecodingLoop:
    """The revisers take their turns in order. Each one's checks still hold in the turns after it."""

    model: SpanCopyModel
    extractor: Extractor
    rows: Sequence[Prepared]
    generation: GenerationConfig
    revisers: Sequence[Reviser] = ()
    search: CTranslate2Search | None = None
    """In place of the model's own. It takes no logits processors."""

    @torch.no_grad()
    def run(self, batch_size: int) -> list[Completion]:
        """One for each row, in order."""
        model = self.model.eval()
        rows = self.rows
        done = dict[int, Completion]()
        lengths = [len(row.source.ids) for row in rows]
        for batch in batches_by_length(lengths, max_rows=batch_size, max_tokens=batch_size * _TOKENS_PER_ROW):
            sources = SourceBatch.of([rows[at].source for at in batch]).to(model.device)
            memory = Memory(sources.ids) if self.search else model.encode(sources)
            done |= self._decode(batch, memory)
            for at, scores in zip(batch, [] if memory.relevance is None else memory.relevance.sigmoid(), strict=False):
                done[at] = replace(done[at], relevance=scores[: len(rows[at].source.candidates)].tolist())
        return [done[at] for at in range(len(rows))]

    def _decode(self, batch: list[int], memory: Memory) -> dict[int, Completion]:
        best = {at: first for at, [first] in self._expand(self._generate(batch, memory, None)).items()}
        for turn, reviser in enumerate(self.revisers, start=1):
            best = {at: draft for at, [draft] in self._check({at: [best[at]] for at in batch}, turn).items()}
            failing = [at for at in batch if reviser.revise(at, best[at], [best[at]])]
            for _ in range(reviser.max_rounds):
                if not failing:
                    break
                actions = self._generate(failing, memory.rows([batch.index(at) for at in failing]), reviser)
                found = self._check(self._expand(actions), turn)
                edited = self._check(
                    self._expand({at: reviser.edits(at, [best[at], *found[at]]) for at in failing}), turn
                )
                best |= {at: reviser.choose(at, best[at], found[at] + edited[at]) for at in failing}
                failing = [at for at in failing if reviser.revise(at, best[at], found[at])]
        return best

    def _generate(self, batch: list[int], memory: Memory, current: Reviser | None) -> dict[int, list[list[int]]]:
        """The actions of each row's candidates: those that `current` asks for, or else its first draft."""
        generation, count = (current.generation, current.num_candidates) if current else (self.generation, 1)
        rules = (reviser.logits_processor(batch) for reviser in self.revisers if reviser.steers or reviser is current)
        texts = [self.rows[at].example.document for at in batch]
        sources = [self.rows[at].source for at in batch]
        if self.search:
            actions = self.search(sources, texts, generation, count)
        else:
            actions = generate(self.model, memory, texts, generation, list(filter(None, rules)), count, sources=sources)
        if not generation.min_new_tokens and not any(reviser.steers for reviser in self.revisers):
            actions = [
                drop_repeated_sentences(self.model, self.rows[batch[n // count]], a) for n, a in enumerate(actions)
            ]
        return {at: actions[n * count : (n + 1) * count] for n, at in enumerate(batch)}

    def _expand(self, actions: dict[int, list[list[int]]]) -> dict[int, list[Completion]]:
        rows = [self.rows[at] for at, group in actions.items() for _ in group]
        flat = [taken for group in actions.values() for taken in group]
        completions = iter(expand_copies(self.model.vocabulary, self.extractor, rows, flat))
        return {at: list(islice(completions, len(group))) for at, group in actions.items()}

    def _check(self, candidates: dict[int, list[Completion]], turn: int) -> dict[int, list[Completion]]:
        """With the findings of the first `turn` revisers' checks."""

        def checked(at: int, candidate: Completion) -> Completion:
            checks = (check for r in self.revisers[:turn] for check in r.checks(at))
            summary = candidate.summary
            return replace(candidate, findings=[f for check in checks for f in check(str(summary), summary.entities)])

        self.revisers[turn - 1].before_checks([candidate for group in candidates.values() for candidate in group])
        return {at: [checked(at, candidate) for candidate in group] for at, group in candidates.items()}


def in_groups(count: int, batch_size: int) -> Iterator[slice]:
    """Runs of rows for one loop each, under a progress bar. The first are short, so that results come at once."""
    start = 0
    batches = 1
    with progress_bar("Summarizing", count) as bar:
        while start < count:
            end = min(count, start + batches * batch_size)
            yield slice(start, end)
            bar.update(end - start)
            start = end
            batches = min(2 * batches, _BATCHES_SORTED_TOGETHER)
