"""Writes summaries to a user's wishes: decode with a nudge, check the text, and decode again where it falls short."""

from bisect import bisect_right
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from transformers import GenerationConfig

from eros.data.batches import SourceBatch
from eros.data.preparation import Prepared
from eros.inference.decoding import generate
from eros.inference.nudges import PUSHES, Nudges, Plan
from eros.inference.summary import Summary, trace
from eros.inference.wishes import Wishes, with_requested
from eros.inference.writing import Written
from eros.model.spancopy import SpanCopyModel
from extraction.entity import Entity
from extraction.errors import ErosError
from extraction.matching import exact_places, locate, supports

MOST_ROUNDS = 8
_TOKENS_PER_WORD = 2


def check_wishes(model: SpanCopyModel, labels: set[str], wishes: Sequence[Wishes]) -> None:
    """What can be refused before any document is tagged."""
    if model.head is None and any(wish.entities or wish.focus for wish in wishes):
        raise ErosError("entities and focus act on the copy head, and this model has none. Train one with `eros sft`.")
    if unknown := {label for wish in wishes for label in wish.focus} - labels:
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
    """`rows` are those given, with the requested entities among their copy candidates."""

    def __init__(
        self, model: SpanCopyModel, rows: Sequence[Prepared], wishes: Sequence[Wishes], generation: GenerationConfig
    ) -> None:
        self.model, self.wishes, self.generation = model, wishes, generation
        completed = [with_requested(model, *pair) for pair in zip(rows, wishes, strict=True)]
        self.rows, self.requested = [row for row, _ in completed], [entities for _, entities in completed]

    def decode(self, numbers: Sequence[int]) -> list[list[int]]:
        """The actions for those of `rows`."""
        plans = {at: self._plan(at) for at in numbers}
        actions: dict[int, list[int]] = {}
        for _ in range(MOST_ROUNDS):
            sources = SourceBatch.of([self.rows[at].source for at in plans]).to(self.model.device)
            nudges = Nudges(self.model, list(plans.values()), self.generation.max_new_tokens)
            actions.update(zip(plans, generate(self.model, sources, self.generation, [nudges]), strict=True))
            plans = {at: plan for at, plan in plans.items() if self._tighten(plan, at, actions[at])}
            if not plans:
                break
        return [actions[at] for at in numbers]

    def annotate(self, at: int, written: Written) -> Summary:
        """List the requested entities that the tagger missed in the summary, and say which wishes are not met."""
        summary, source = written.summary, written.row.source
        copies = self.model.vocabulary.render(written.actions, source.names)[1]
        entities, unmet = list(summary.entities), []
        for entity in self.requested[at]:
            place = _place(entity, summary)
            if place is None:
                unmet.append(entity.text)
            elif not any((listed.start, listed.end) == place for listed in entities):
                found = replace(entity, text=summary[slice(*place)], start=place[0], end=place[1])
                entities += trace([found], written.row.example.document, copies, source.candidates)
        unmet += [entity.text for entity in self.wishes[at].unwanted if supports(summary, entity)]
        return Summary(summary, sorted(entities, key=lambda entity: entity.start), summary.truncated, unmet)

    def _plan(self, at: int) -> Plan:
        wishes, size = self.wishes[at], self.model.vocabulary.size
        copies = {size + slot: candidate.entity for slot, candidate in enumerate(self.rows[at].source.candidates)}
        banned = {a for a, name in copies.items() if any(supports(name.text, entity) for entity in wishes.unwanted)}
        return Plan(
            required=[[a for a, name in copies.items() if _place(e, name.text)] for e in self.requested[at]],
            favoured=[action for action, name in copies.items() if name.label in wishes.focus],
            banned=banned,
            words=wishes.words,
            copy_words=[len(name.text.split()) for name in copies.values()],
        )

    def _tighten(self, plan: Plan, at: int, actions: list[int]) -> bool:
        """Make the plan stricter where the text falls short. Returns whether there is anything new to try."""
        vocabulary, names = self.model.vocabulary, self.rows[at].source.names
        text, before = vocabulary.render(actions, names)[0], (plan.push, len(plan.banned))
        if not all(_place(entity, text) for entity in self.requested[at]):
            plan.push = min(plan.push + 1, len(PUSHES) - 1)

        def action_at(character: int) -> int:
            lengths = range(1, len(actions) + 1)
            return bisect_right(lengths, character, key=lambda n: len(vocabulary.render(actions[:n], names)[0]))

        needed = {action for group in plan.required for action in group}
        for start, end in filter(None, (locate(entity, text) for entity in self.wishes[at].unwanted)):
            # Its first action, since forbidding a later one would leave half a name.
            plan.banned.update([a for a in actions[action_at(start) : action_at(end - 1) + 1] if a not in needed][:1])
        return (plan.push, len(plan.banned)) != before


def _place(entity: Entity, text: str) -> tuple[int, int] | None:
    """A requested entity is there only as the source spells it."""
    return next(exact_places(entity.text, text), None)
