"""Checks what a user asks of a summary, and steers decoding by a bias that grows where the text falls short."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from transformers import GenerationConfig, LogitsProcessor

from eros.data.alignment import align_source
from eros.data.preparation import Prepared
from eros.generation.loop import Candidates, Reviser
from eros.generation.processors.entity_bias import BIASES, BiasPlan, EntityBiasLogitsProcessor
from eros.generation.summary import Completion, trace
from eros.limits import at_least
from eros.model.spancopy import SpanCopyModel
from eros_extraction.entity import Entity
from eros_extraction.errors import ErosError
from eros_extraction.support import exact_places, locate, supports
from eros_rewards.checks.entities import excluded_mentions, missing_names

REQUESTED = "REQUESTED"
"""This label goes on an entity that was asked for, and that the tagger missed."""

Texts = str | Sequence[str] | Sequence[Sequence[str]]


@dataclass(frozen=True)
class Constraints:
    entities: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    focus: tuple[str, ...] = ()
    words: int | None = None

    def __post_init__(self) -> None:
        at_least(self, 1, "words")
        for name in ("entities", "exclude", "focus"):
            for text in getattr(self, name):
                if not isinstance(text, str) or not text.strip():
                    raise ErosError(f"{name} holds {text!r}. Give texts that are not blank.")


def constraints_for(
    count: int, entities: Texts, exclude: Texts, focus: Texts, words: int | None
) -> list[Constraints] | None:
    """Return each document's constraints, or None if nothing is asked. A nested list has a list for each document."""
    if not (entities or exclude or focus or words is not None):
        return None
    columns = []
    for name, given in (("entities", entities), ("exclude", exclude), ("focus", focus)):
        items = [given] if isinstance(given, str) else list(given or ())
        if not items or not all(isinstance(item, list | tuple) for item in items):
            columns.append([tuple(items)] * count)
        elif len(items) == count:
            columns.append(list(map(tuple, items)))
        else:
            raise ErosError(f"{name} has {len(items)} lists for {count} documents. Give one each, or one flat list.")
    return [Constraints(wanted, unwanted, labels, words) for wanted, unwanted, labels in zip(*columns, strict=True)]


def check_constraints(model: SpanCopyModel, labels: Set[str], constraints: Sequence[Constraints]) -> None:
    """Refuse bad constraints before any document is tagged. `labels` are the extractor's, if they are known."""
    if model.head is None and any(asked.entities or asked.focus for asked in constraints):
        raise ErosError("entities and focus act on the copy head, and this model has none. Train one with `eros sft`.")
    if labels and (unknown := {label for asked in constraints for label in asked.focus} - labels):
        raise ErosError(f"focus: the extractor has no label {min(unknown)!r}. Choose from {', '.join(sorted(labels))}.")


def with_requested(model: SpanCopyModel, row: Prepared, constraints: Constraints) -> tuple[Prepared, Constraints]:
    """Return the row with the requested entities as copy candidates, and the constraints in the source's spelling.

    A model's picker then picks a sentence with each entity, and as many words as are asked for.
    """
    document = row.example.document
    origin = row.example.origin
    picker = model.reading.picker
    tagged = {entity.text: entity for entity in reversed(row.source_entities)}
    selects_text = picker or model.reading.passages
    read = document if selects_text else row.source.text(document)
    requested = {}
    added = []
    needed = []
    for text in map(str.strip, constraints.entities):
        places = list(exact_places(text, read)) or list(filter(None, [locate(_entity(text), read)]))
        if not places:
            cut = supports(document, _entity(text))
            where = "only beyond max_source_length. Raise that" if cut else "nowhere. Check the spelling"
            raise ErosError(f"{origin}: entities asks for {text!r}, which the document has {where}.")
        spelling = read[slice(*places[0])]
        for name, _ in excluded_mentions(spelling, constraints.exclude):
            raise ErosError(f"entities asks for {text!r}, and exclude forbids {name!r}. Leave one out.")
        requested[spelling] = tagged.get(spelling) or Entity(spelling, REQUESTED, *places[0])
        mentions = [replace(requested[spelling], start=start, end=end) for start, end in places]
        if spelling not in row.source.names:
            added += mentions
        first = next((c.entity for c in row.source.candidates if c.entity.text == spelling), mentions[0])
        needed.append((first.start, first.end))
    if added or selects_text:
        picked = picker.pick(document, constraints.words, needed) if picker else None
        source = align_source(model.vocabulary, document, row.source_entities + added, model.reading, picked, needed)
        row = replace(row, source=source)
    if lost := set(requested) - set(row.source.names):
        raise ErosError(f"{origin}: entities asks for {lost.pop()!r}, which the model cannot copy. Leave it out.")
    return row, replace(constraints, entities=tuple(requested))


def _entity(text: str) -> Entity:
    return Entity(text, REQUESTED, 0, len(text))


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
