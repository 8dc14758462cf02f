"""`--verify`: if a claim fails, write several other summaries, and take the likeliest whose claims all hold."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from transformers import GenerationConfig

from eros.data.preparation import Prepared
from eros.generation.faithful import is_as_whole
from eros.generation.loop import Reviser
from eros.generation.summary import Completion
from eros.model.spancopy import SpanCopyModel
from eros_rewards.checks.entities import UNSUPPORTED
from eros_rewards.checks.finding import Check
from eros_rewards.checks.length import LengthCheck
from eros_rewards.claims.scorer import (
    FAILED_CLAIM,
    UNVERIFIED,
    Claim,
    ClaimCheck,
    ClaimScorer,
    can_stay,
    failing_spans,
    overall,
)
from eros_rewards.rouge import tokens

DEFAULT_CANDIDATES = 8
MIN_SHARE_OF_WORDS = 0.4
"""Of the draft's distinct words. The less a summary says the likelier it is to hold, so a shorter one cannot win."""


class VerifyReviser(Reviser):
    """Candidates are beams, or samples under `do_sample`. After them come the same without their failing sentences."""

    max_rounds = 1

    def __init__(
        self,
        model: SpanCopyModel,
        rows: Sequence[Prepared],
        generation: GenerationConfig,
        scorer: ClaimScorer,
        candidates: int,
    ) -> None:
        self.model = model
        self.rows = rows
        self.scorer = scorer
        self.num_candidates = candidates
        search = self.generation = deepcopy(generation)
        if not search.do_sample or (search.num_beams or 1) > 1:
            search.num_beams = max(candidates, search.num_beams or 1)
        if search.no_repeat_ngram_size is None and model.settings.picker is None:
            search.no_repeat_ngram_size = 3  # A loop is as well supported as the phrase that it repeats.

    def checks(self, at: int) -> Sequence[Check]:
        # A second `LengthCheck` would double both sides of each comparison, and so change none.
        return ClaimCheck(self.scorer, self.rows[at].example.document), LengthCheck()

    def before_checks(self, candidates: Sequence[Completion]) -> None:
        self.claims(candidates)

    def claims(self, candidates: Sequence[Completion]) -> list[list[Claim]]:
        return self.scorer([(c.row.example.document, str(c.summary), c.summary.entities) for c in candidates])

    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        verdicts = {claim.verdict for claim in self.claims([best])[0]}
        return bool(best.found(FAILED_CLAIM)) and verdicts != {UNVERIFIED}

    def edits(self, at: int, candidates: Sequence[Completion]) -> list[list[int]]:
        pruned = (self._without_failures(*pair) for pair in zip(candidates, self.claims(candidates), strict=True))
        return sorted(filter(None, pruned), key=len, reverse=True)

    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        words = MIN_SHARE_OF_WORDS * len(set(tokens(best.summary)))
        fit = [
            candidate
            for candidate in candidates
            if is_as_whole(candidate, best)
            and len(set(tokens(candidate.summary))) >= words
            and len(candidate.found(UNSUPPORTED)) <= len(best.found(UNSUPPORTED))
        ]
        if passing := next((candidate for candidate in fit if not candidate.found(FAILED_CLAIM)), None):
            return passing
        scores = [overall(claims)[1] for claims in self.claims([best, *fit])]
        return [best, *fit][scores.index(max(scores))]

    def _without_failures(self, candidate: Completion, claims: Sequence[Claim]) -> list[int] | None:
        """None if all its sentences would stay, or none."""
        vocabulary = self.model.vocabulary
        actions = candidate.actions
        kept = can_stay(claims)
        if all(kept) or not any(kept):
            return None
        text = str(candidate.summary)
        dropped = set[int]()
        action_at = partial(vocabulary.action_at, actions, candidate.row.source.names)
        for start, end in failing_spans(text, claims):
            dropped.update(range(action_at(start), action_at(end) if end < len(text) else len(actions)))
        left = [action for at, action in enumerate(actions) if at not in dropped]
        return left + [vocabulary.end_id] * (len(actions) - 1 in dropped)
