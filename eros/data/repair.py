"""Repairs a training reference that names what its source lacks, which would teach the model to invent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eros.data.incidental_phrases import PREPOSITIONS, Edit, incidental_phrases
from eros.terminal import log
from eros_extraction.entity import Entity
from eros_extraction.support import shorter_name, supports, widen_to_values
from eros_extraction.words import words

CUT = "cut"
DROPPED = "dropped"
MASKED = "masked"
_REPORTED = {
    CUT: "names were cut down to the part that the source has",
    DROPPED: "places, dates and numbers were dropped",
    MASKED: "entities are left as they are, and take no loss",
}
_GRAMMAR_WORDS = {"a", "an", "the", *PREPOSITIONS}
"""These words come and go with a dropped phrase, though any document has them."""
_EXAMPLES = 2
_CONTEXT = 20
"""An example of a repair shows this many characters on either side."""


@dataclass(frozen=True, slots=True)
class Repair:
    """Shows one change, with a few words around it."""

    kind: str
    before: str
    after: str


@dataclass(frozen=True)
class Repaired:
    text: str
    entities: Sequence[Entity]
    """The supported entities, at their places in the repaired text."""
    masked: Sequence[Entity] = ()
    """The unsupported entities that stay in the text, and take no loss."""
    repairs: list[Repair] = field(default_factory=list)


class _Change(NamedTuple):
    edit: Edit
    kind: str
    label: str


def repair(reference: str, entities: Sequence[Entity], read: str, document: str, extractor_spec: str) -> Repaired:
    """Shorten, drop or mask each entity that is not supported by `read`, the part of `document` that the model reads.

    An edit never removes an entity or a word that the document has anywhere. Such an entity is masked instead.
    """
    widened = {entity: widen_to_values(entity, reference) for entity in entities}
    kept = [entity for entity in entities if supports(read, widened[entity])]
    unread = [widened[entity] for entity in entities if entity not in kept]
    invented = [entity for entity in unread if not supports(document, entity)]
    true_entities = kept + [entity for entity in unread if entity not in invented]
    phrases = incidental_phrases(reference, invented, extractor_spec)
    document_words = set(words(document)) - _GRAMMAR_WORDS if invented else set()

    def is_harmless(edit: Edit) -> bool:
        if any(edit.start < entity.end and entity.start < edit.end for entity in true_entities):
            return False
        edited = reference[: edit.start] + edit.text + reference[edit.end :]
        return document_words.isdisjoint(Counter(words(reference)) - Counter(words(edited)))

    changes = []
    for entity in unread:
        name = shorter_name(entity, read)
        if name and is_harmless(shortening := Edit(entity.start, entity.end, name)):
            changes.append(_Change(shortening, CUT, entity.label))
        elif entity in phrases and is_harmless(phrases[entity]):
            changes.append(_Change(phrases[entity], DROPPED, entity.label))
        else:
            changes.append(_Change(Edit(entity.start, entity.end, entity.text), MASKED, entity.label))
    return _apply_changes(reference, kept, changes)


def _apply_changes(reference: str, kept: Sequence[Entity], changes: Sequence[_Change]) -> Repaired:
    """Apply the changes in order. A change that overlaps an earlier one is skipped."""
    text = ""
    done = 0
    entities: list[Entity] = []
    masked: list[Entity] = []
    repairs: list[Repair] = []

    def copy_up_to(end: int) -> str:
        shift = len(text) - done
        within = (entity for entity in kept if done <= entity.start and entity.end <= end)
        entities.extend(replace(entity, start=entity.start + shift, end=entity.end + shift) for entity in within)
        return text + reference[done:end]

    for (start, end, new), kind, label in sorted(changes, key=lambda change: (change.edit.start, -change.edit.end)):
        if start < done:
            continue
        text = copy_up_to(start) + new
        done = end
        if kind != DROPPED:
            (entities if kind == CUT else masked).append(Entity(new, label, len(text) - len(new), len(text)))
        left = reference[max(0, start - _CONTEXT) : start]
        right = reference[end : end + _CONTEXT]
        shown = f"[{new}]" if kind == MASKED else new
        repairs.append(Repair(kind, left + reference[start:end] + right, left + shown + right))
    return Repaired(copy_up_to(len(reference)), entities, masked, repairs)


def report_repairs(rows: Iterable[tuple[str, Sequence[Repair]]]) -> None:
    """Log the number of repairs of each kind, with examples. `rows` has each reference's origin and its repairs."""
    rows = list(rows)
    if changed := sum(bool(repairs) for _, repairs in rows):
        log.info(
            f"{changed} of {len(rows)} training references name what their source lacks, as far as the model reads it "
            "(--repair_references false trains on them as they are):"
        )
    for kind, description in _REPORTED.items():
        found = [(origin, change) for origin, repairs in rows for change in repairs if change.kind == kind]
        if found:
            log.info(f"  {len(found)} {description}")
        for origin, change in found[:_EXAMPLES]:
            shown = repr(change.after) if kind == MASKED else f"{change.before!r} is now {change.after!r}"
            log.info(f"    {origin}: {shown}")
