"""Implements `--faithful`: a summary is rewritten from the sentence that has its first unsupported entity."""

from collections.abc import Sequence
from copy import deepcopy

from transformers import GenerationConfig, LogitsProcessor

from eros.data.preparation import Prepared
from eros.generation.loop import Reviser
from eros.generation.processors.supported_entities import Rewrite, SupportedEntityLogitsProcessor, WordFilter
from eros.generation.summary import Completion
from eros.model.spancopy import SpanCopyModel
from eros_extraction.sentences import sentence_spans
from eros_rewards.checks.entities import EXCLUDED, MISSING, UNSUPPORTED, SupportedEntityCheck
from eros_rewards.checks.finding import Check
from eros_rewards.checks.length import EMPTY, UNFINISHED, LengthCheck

MIN_BEAMS = 4


class FaithfulReviser(Reviser):
    """Takes a rewrite only if it is as complete as the first draft, so that no name goes by breaking off the text."""

    max_rounds = 6

    def __init__(self, model: SpanCopyModel, rows: Sequence[Prepared], generation: GenerationConfig) -> None:
        self.model = model
        self.rows = rows
        # Whatever wrote the draft, a rewrite needs several beams to back out of a phrase that calls for a name.
        search = self.generation = deepcopy(generation)
        search.num_beams = self.num_candidates = max(MIN_BEAMS, generation.num_beams or 1)
        search.do_sample = False
        search.temperature = search.top_p = search.top_k = None
        self.first: dict[int, Completion] = {}
        self.latest: dict[int, Completion] = {}
        self.filters: dict[int, WordFilter] = {}

    def checks(self, at: int) -> Sequence[Check]:
        return SupportedEntityCheck(self.rows[at].example.document), LengthCheck()

    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        if not best.found(UNSUPPORTED):
            return False
        if at not in self.first:
            self.first[at] = self.latest[at] = best
            self.filters[at] = WordFilter(best.row.example.document, self.model.vocabulary.ordinary_words)
        for entity in (entity for candidate in candidates for entity in candidate.summary.entities if entity.supported):
            self.filters[at].permit(entity.text)
        self.filters[at].forbid(finding.text for candidate in candidates for finding in candidate.found(UNSUPPORTED))
        return True

    def logits_processor(self, rows: Sequence[int]) -> LogitsProcessor:
        rewrites = [Rewrite(self.filters[at], self._prefix(self.latest[at]), self.rows[at].source.names) for at in rows]
        return SupportedEntityLogitsProcessor(self.model, rewrites, self.num_candidates)

    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        complete = [candidate for candidate in candidates if is_as_complete(candidate, self.first[at])]
        # In a tie `min` takes the first candidate, which is the likeliest.
        self.latest[at] = min(complete, key=_unsupported, default=self.latest[at])
        return min(best, self.latest[at], key=_unsupported)

    def _prefix(self, draft: Completion) -> list[int]:
        """Return the actions to keep: those of the sentences before the one with the first unsupported entity."""
        fault = draft.found(UNSUPPORTED)[0].start
        start = max(start for start, _ in sentence_spans(str(draft.summary)) if start <= fault)
        kept = self.model.vocabulary.action_at(draft.actions, draft.row.source.names, start) if start else 0
        return draft.actions[:kept]


def _unsupported(completion: Completion) -> int:
    return len(completion.found(UNSUPPORTED))


def is_as_complete(rewrite: Completion, draft: Completion) -> bool:
    """Return whether `rewrite` is no more empty, unfinished or truncated than `draft`, and obeys steering as well."""
    groups = (EMPTY,), (UNFINISHED,), (MISSING, EXCLUDED)
    no_worse = all(len(rewrite.found(*kinds)) <= len(draft.found(*kinds)) for kinds in groups)
    return no_worse and rewrite.summary.truncated <= draft.summary.truncated
