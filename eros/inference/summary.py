"""A summary with each of its entities traced to the source."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from eros.data.alignment import Candidate
from eros.data.vocabulary import Copy
from extraction.entity import Entity
from extraction.matching import locate


@dataclass(frozen=True, slots=True)
class TracedEntity(Entity):
    """An entity of a summary. The source offsets are None where the source does not support it."""

    supported: bool
    copied: bool
    source_start: int | None
    source_end: int | None


class Summary(str):
    """The summary's text: a `str` that also has `entities`."""

    entities: list[TracedEntity]
    truncated: bool
    """Whether the length limit stopped it before it ended."""
    unmet: list[str]
    """The entities that were asked for and are missing, or were excluded and are there."""

    def __new__(
        cls, text: str, entities: Sequence[TracedEntity] = (), truncated: bool = False, unmet: Sequence[str] = ()
    ) -> Self:
        summary = super().__new__(cls, text)
        summary.entities, summary.truncated, summary.unmet = list(entities), truncated, list(unmet)
        return summary

    def to_dict(self) -> dict[str, Any]:
        """The fields that `eros summarize --json` prints after `id`."""
        fields = {"prediction": str(self), "entities": [asdict(entity) for entity in self.entities]}
        return fields | ({"unmet": self.unmet} if self.unmet else {})


def trace(
    entities: Sequence[Entity], document: str, copies: Sequence[Copy] = (), candidates: Sequence[Candidate] = ()
) -> list[TracedEntity]:
    """Find a summary's entities in its document. One that lies within a copy points at what was copied."""
    traced = []
    for entity in entities:
        place = locate(entity, document)
        copy = next((c for c in copies if place and c.start <= entity.start and entity.end <= c.end), None)
        if copy:
            start = candidates[copy.slot].entity.start + entity.start - copy.start
            place = start, start + len(entity.text)
        source_start, source_end = place or (None, None)
        traced.append(
            TracedEntity(
                **asdict(entity),
                supported=bool(place),
                copied=bool(copy),
                source_start=source_start,
                source_end=source_end,
            )
        )
    return traced
