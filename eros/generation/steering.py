"""Steers decoding by a bias toward a user's constraints, and by a stronger bias where the text falls short."""

from collections.abc import Sequence
from dataclasses import replace

from transformers import GenerationConfig, LogitsProcessor

from eros.data.preparation import Prepared
from eros.generation.constraints import Constraints
from eros.generation.loop import Candidates, Reviser
from eros.generation.processors.entity_bias import BIASES, BiasPlan, EntityBiasLogitsProcessor
from eros.generation.summary import Completion, trace
from eros.model.spancopy import SpanCopyModel
from eros_extraction.support import exact_places
from eros_rewards.checks.entities import excluded_mentions, missing_names


class SteeringReviser(Reviser):
    """Steers each row by its constraints, both as `with_requested` returned them."""

    max_rounds = 7
    steers = True  # Dropping a repeated sentence could drop a requested entity, or miss the length.

    def __init__(
        self,
        model: SpanCopyModel,
        rows: Sequence[Prepared],
        constraints: Sequence[Constraints],
        generation: GenerationConfig,
    ) -> None:
        self.model = model
        self.constraints = constraints
        self.generation = generation
        self.plans = [self._plan(row, asked) for row, asked in zip(rows, constraints, strict=True)]

    def check(self, candidates: Candidates) -> None:
        for at, group in candidates.items():
            asked = self.constraints[at]
            for summary in (candidate.summary for candidate in group):
                mentioned = [name for name, _ in excluded_mentions(summary, asked.exclude)]
                summary.unmet = missing_names(summary, asked.entities) + mentioned

    def logits_processor(self, rows: Sequence[int]) -> LogitsProcessor:
        return EntityBiasLogitsProcessor(self.model, [self.plans[at] for at in rows], self.generation.max_new_tokens)

    def revise(self, at: int, best: Completion, candidates: Sequence[Completion]) -> bool:
        plan = self.plans[at]
        vocabulary = self.model.vocabulary
        names = best.row.source.names
        before = (plan.level, len(plan.banned))
        needed = {action for group in plan.required for action in group}
        if missing_names(best.summary, self.constraints[at].entities):
            plan.level = min(plan.level + 1, len(BIASES) - 1)
        for _, (start, end) in excluded_mentions(best.summary, self.constraints[at].exclude):
            first, last = (vocabulary.action_at(best.actions, names, at) for at in (start, end - 1))
            # The mention's first action is banned, since banning a later one would leave half a name.
            plan.banned.update([action for action in best.actions[first : last + 1] if action not in needed][:1])
        return (plan.level, len(plan.banned)) != before

    def choose(self, at: int, best: Completion, candidates: Sequence[Completion]) -> Completion:
        return candidates[0]

    def list_requested(self, at: int, completion: Completion) -> None:
        """Add to the summary's entities the requested names that the tagger missed in the summary."""
        summary = completion.summary
        source = completion.row.source
        copies = self.model.vocabulary.render(completion.actions, source.names)[1]
        for name in self.constraints[at].entities:
            place = next(exact_places(name, summary), None)
            if place and not any((listed.start, listed.end) == place for listed in summary.entities):
                found = replace(source.candidates[source.names.index(name)].entity, start=place[0], end=place[1])
                summary.entities += trace(summary, [found], completion.row.example.document, copies, source.candidates)
        summary.entities.sort(key=lambda entity: entity.start)

    def _plan(self, row: Prepared, asked: Constraints) -> BiasPlan:
        size = self.model.vocabulary.size
        copies = {size + slot: candidate.entity for slot, candidate in enumerate(row.source.candidates)}
        return BiasPlan(
            required=[[a for a, e in copies.items() if any(exact_places(name, e.text))] for name in asked.entities],
            focused=[action for action, entity in copies.items() if entity.label in asked.focus],
            banned={action for action, entity in copies.items() if excluded_mentions(entity.text, asked.exclude)},
            words=asked.words,
            copy_words=[len(entity.text.split()) for entity in copies.values()],
            copy_steps=[max(map(len, c.spellings)) if self.model.spells_copies else 1 for c in row.source.candidates],
        )
