"""`--verify` writes several candidates if a claim fails, and returns the likeliest whose claims the source supports."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from transformers import GenerationConfig

from eros.generation.faithful import is_as_complete
from eros.generation.loop import Candidates, Reviser
from eros.generation.summary import Completion
from eros.model.spancopy import SpanCopyModel
from eros_rewards.claims.scorer import SUPPORTED, UNVERIFIED, ClaimScorer, can_stay, failing_spans, with_pages
from eros_rewards.rouge import tokens

DEFAULT_CANDIDATES = 8
MIN_SHARE_OF_WORDS = 0.4
"""A candidate needs this share of the draft's number of distinct words, or saying less would always win."""


class VerifyReviser(Reviser):
    """Tries beams, or samples under `do_sample`, and then the same candidates without their failing sentences."""

    max_rounds = 1

    def __init__(
        self, model: SpanCopyModel, generation: GenerationConfig, scorer: ClaimScorer, candidates: int
    ) -> None:
        self.model = model
        self.scorer = scorer
        self.num_candidates = candidates
        search = self.generation = deepcopy(generation)
        if not search.do_sample or (search.num_beams or 1) > 1:
            search.num_beams = max(candidates, search.num_beams or 1)
        if search.no_repeat_ngram_size is None and model.settings.picker is None:
            search.no_repeat_ngram_size = 3  # A loop is as well supported as the phrase that it repeats.

    def check(self, candidates: Candidates) -> None:
        """Score all the candidates' claims in one batch, and store them on each candidate's summary."""
        batch = [candidate for group in candidates.values() for candidate in group]
        rows = [(each.row.example.document, str(each.summary), each.summary.entities) for each in batch]
        for candidate, claims in zip(batch, self.scorer(rows), strict=True):
            candidate.summary.claims = with_pages(claims, candidate.row.example.page_starts)

    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        verdicts = {claim.verdict for claim in best.summary.claims or []}
        return verdicts not in ({SUPPORTED}, {UNVERIFIED})

    def edits(self, at: int, candidates: Sequence[Completion]) -> list[list[int]]:
        pruned = map(self._without_failures, candidates)
        return sorted(filter(None, pruned), key=len, reverse=True)

    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        min_words = MIN_SHARE_OF_WORDS * len(set(tokens(best.summary)))
        eligible = [
            candidate
            for candidate in candidates
            if is_as_complete(candidate, best)
            and len(set(tokens(candidate.summary))) >= min_words
            and len(candidate.unsupported) <= len(best.unsupported)
        ]
        supported = [candidate for candidate in eligible if candidate.summary.verdict == SUPPORTED]
        return supported[0] if supported else max([best, *eligible], key=lambda each: each.summary.score or 0.0)

    def _without_failures(self, candidate: Completion) -> list[int] | None:
        """Return the candidate's actions without its failing sentences, or None if all sentences fail or none does."""
        vocabulary = self.model.vocabulary
        actions = candidate.actions
        claims = candidate.summary.claims or []
        kept = can_stay(claims)
        if all(kept) or not any(kept):
            return None
        text = str(candidate.summary)
        dropped = set[int]()
        action_at = partial(vocabulary.action_at, actions, candidate.row.source.names)
        for start, end in failing_spans(text, claims):
            dropped.update(range(action_at(start), action_at(end) if end < len(text) else len(actions)))
        left = [action for at, action in enumerate(actions) if at not in dropped]
        return [*left, vocabulary.end_id] if len(actions) - 1 in dropped else left
