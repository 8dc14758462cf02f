"""Implements `--faithful`: a summary is rewritten from the sentence that has its first unsupported entity."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import chain

from transformers import GenerationConfig, LogitsProcessor

from eros.generation.loop import Candidates, Reviser
from eros.generation.processors.supported_entities import Rewrite, SupportedEntityLogitsProcessor, WordFilter
from eros.generation.summary import Completion, Summary
from eros.model.spancopy import SpanCopyModel
from eros_extraction.sentences import has_final_stop, sentence_spans

MIN_BEAMS = 4


class FaithfulReviser(Reviser):
    """Takes a rewrite only if it is as complete as the first draft, so that no name goes by breaking off the text."""

    max_rounds = 6

    def __init__(self, model: SpanCopyModel, generation: GenerationConfig) -> None:
        self.model = model
        # Whatever wrote the draft, a rewrite needs several beams to back out of a phrase that calls for a name.
        search = self.generation = deepcopy(generation)
        search.num_beams = self.num_candidates = max(MIN_BEAMS, generation.num_beams or 1)
        search.do_sample = False
        search.temperature = search.top_p = search.top_k = None
        self.first: dict[int, Completion] = {}
        self.latest: dict[int, Completion] = {}
        self.filters: dict[int, WordFilter] = {}

    def check(self, candidates: Candidates) -> None:
        for candidate in chain(*candidates.values()):
            candidate.unsupported = [entity for entity in candidate.summary.entities if not entity.supported]
            candidate.summary.faithful = not candidate.unsupported

    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        if not best.unsupported:
            return False
        if at not in self.first:
            self.first[at] = self.latest[at] = best
            self.filters[at] = WordFilter(best.row.example.document, self.model.vocabulary.ordinary_words)
        for entity in (entity for candidate in candidates for entity in candidate.summary.entities if entity.supported):
            self.filters[at].permit(entity.text)
        self.filters[at].forbid(entity.text for candidate in candidates for entity in candidate.unsupported)
        return True

    def logits_processor(self, rows: Sequence[int]) -> LogitsProcessor:
        return SupportedEntityLogitsProcessor(self.model, list(map(self._rewrite, rows)), self.num_candidates)

    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        complete = [candidate for candidate in candidates if is_as_complete(candidate, self.first[at])]
        # In a tie `min` takes the first candidate, which is the likeliest.
        self.latest[at] = min(complete, key=_unsupported, default=self.latest[at])
        return min(best, self.latest[at], key=_unsupported)

    def _rewrite(self, at: int) -> Rewrite:
        """Plan the row's next search, which keeps the sentences before the one with the first unsupported entity."""
        draft = self.latest[at]
        fault = draft.unsupported[0].start
        start = max(start for start, _ in sentence_spans(str(draft.summary)) if start <= fault)
        kept = self.model.vocabulary.action_at(draft.actions, draft.row.source.names, start) if start else 0
        return Rewrite(self.filters[at], draft.actions[:kept], draft.row.source.names)


def _unsupported(completion: Completion) -> int:
    return len(completion.unsupported)


def is_as_complete(rewrite: Completion, draft: Completion) -> bool:
    """Return whether `rewrite` is no more empty, unfinished or truncated than `draft`, and obeys steering as well."""

    def faults(summary: Summary) -> tuple[int, ...]:
        return not summary.strip(), not has_final_stop(summary), summary.truncated, len(summary.unmet)

    return all(new <= old for new, old in zip(faults(rewrite.summary), faults(draft.summary), strict=True))
