"""Writes summaries to a user's constraints: decode with a nudge, check the text, and decode again where it falls short."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from transformers import GenerationConfig

from eros.data.preparation import Prepared
from eros.extraction.entity import Entity
from eros.extraction.errors import ErosError
from eros.extraction.matching import exact_places, locate, supports
from eros.generation.constraints import Constraints
from eros.generation.decoding import generate
from eros.generation.nudges import PUSHES, Nudges, Plan
from eros.generation.summary import trace
from eros.model.spancopy import Memory, SpanCopyModel

MOST_ROUNDS = 8
_TOKENS_PER_WORD = 2


def check_wishes(model: SpanCopyModel, labels: set[str], constraints: Sequence[Constraints]) -> None:
    """What can be refused before any document is tagged."""
    if model.head is None and any(wish.entities or wish.focus for wish in constraints):
        raise ErosError("entities and focus act on the copy head, and this model has none. Train one with `eros sft`.")
    if unknown := {label for wish in constraints for label in wish.focus} - labels:
        raise ErosError(f"focus: the extractor has no label {min(unknown)!r}. Choose from {', '.join(sorted(labels))}.")


def with_room(model: SpanCopyModel, generation: GenerationConfig, words: int | None, fixed: bool) -> GenerationConfig:
    """Lengths that let a summary have `words`. A limit that the user `fixed` stays."""
    if words is None:
        return generation
    generation, needed = deepcopy(generation), _TOKENS_PER_WORD * words + 16
    if not fixed:
        generation.max_new_tokens = min(max(generation.max_new_tokens, needed), model.position_limit or needed)
    if words > generation.max_new_tokens:
        raise ErosError(f"words is {words}, but a summary has at most {generation.max_new_tokens} tokens. Lower it.")
    generation.min_new_tokens = None
    return generation


class Steering:
    """Takes each row with the entities that `with_requested` found for it."""

    def __init__(
        self,
        model: SpanCopyModel,
        completed: Sequence[tuple[Prepared, list[Entity]]],
        constraints: Sequence[Constraints],
        generation: GenerationConfig,
    ) -> None:
        self.model, self.constraints, self.generation = model, constraints, generation
        self.rows, self.requested = [row for row, _ in completed], [entities for _, entities in completed]
        self.plans = [self._plan(at) for at in range(len(constraints))]

    def decode(self, numbers: Sequence[int], memory: Memory) -> list[list[int]]:
        """The actions for those of `rows`, from their encoded sources."""
        waiting, actions = list(numbers), dict[int, list[int]]()
        for _ in range(MOST_ROUNDS):
            part = memory.rows([numbers.index(at) for at in waiting])
            actions.update(
                zip(waiting, generate(self.model, part, self.generation, [self.nudges(waiting)]), strict=True)
            )
            if not (waiting := [at for at in waiting if self._tighten(self.plans[at], at, actions[at])]):
                break
        return [actions[at] for at in numbers]

    def nudges(self, numbers: Sequence[int]) -> Nudges:
        return Nudges(self.model, [self.plans[at] for at in numbers], self.generation.max_new_tokens)

    def unmet(self, at: int, text: str) -> list[str]:
        missing = [entity.text for entity in self.requested[at] if not _place(entity, text)]
        return missing + [entity.text for entity in self.constraints[at].unwanted if supports(text, entity)]

    def annotate(self, at: int, written: Completion) -> None:
        """List the requested entities that the tagger missed in the summary, and say which constraints are not met."""
        summary, source = written.summary, written.row.source
        copies = self.model.vocabulary.render(written.actions, source.names)[1]
        for entity in self.requested[at]:
            place = _place(entity, summary)
            if place and not any((listed.start, listed.end) == place for listed in summary.entities):
                found = replace(entity, text=summary[slice(*place)], start=place[0], end=place[1])
                summary.entities += trace([found], written.row.example.document, copies, source.candidates)
        summary.entities.sort(key=lambda entity: entity.start)
        summary.unmet = self.unmet(at, summary)

    def _plan(self, at: int) -> Plan:
        constraints, size = self.constraints[at], self.model.vocabulary.size
        copies = {size + slot: candidate.entity for slot, candidate in enumerate(self.rows[at].source.candidates)}
        banned = {
            a for a, name in copies.items() if any(supports(name.text, entity) for entity in constraints.unwanted)
        }
        return Plan(
            required=[[a for a, name in copies.items() if _place(e, name.text)] for e in self.requested[at]],
            favored=[action for action, name in copies.items() if name.label in constraints.focus],
            banned=banned,
            words=constraints.words,
            copy_words=[len(name.text.split()) for name in copies.values()],
        )

    def _tighten(self, plan: Plan, at: int, actions: list[int]) -> bool:
        """Make the plan stricter where the text falls short. Returns whether there is anything new to try."""
        vocabulary, names = self.model.vocabulary, self.rows[at].source.names
        text, before = vocabulary.render(actions, names)[0], (plan.push, len(plan.banned))
        if not all(_place(entity, text) for entity in self.requested[at]):
            plan.push = min(plan.push + 1, len(PUSHES) - 1)
        needed = {action for group in plan.required for action in group}
        for start, end in filter(None, (locate(entity, text) for entity in self.constraints[at].unwanted)):
            first, last = (vocabulary.action_at(actions, names, character) for character in (start, end - 1))
            # Its first action, since forbidding a later one would leave half a name.
            plan.banned.update([a for a in actions[first : last + 1] if a not in needed][:1])
        return (plan.push, len(plan.banned)) != before


def _place(entity: Entity, text: str) -> tuple[int, int] | None:
    """A requested entity is there only as the source spells it."""
    return next(exact_places(entity.text, text), None)
