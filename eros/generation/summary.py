"""A summary with each of its entities traced to the source."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from eros.data.alignment import Candidate
from eros.data.picking import Span
from eros.data.vocabulary import Copy
from eros.extraction.entity import Entity
from eros.extraction.matching import locate


@dataclass(frozen=True, slots=True)
class TracedEntity(Entity):
    """An entity of a summary. The source offsets are None where the source does not support it."""

    supported: bool
    copied: bool
    source_start: int | None
    source_end: int | None


@dataclass(frozen=True)
class Evidence:
    """What a report shows of the document behind a summary."""

    id: str | int
    document: str
    read: list[Span] | None = None
    """The characters that the model read, if that is known."""
    picked: bool = False
    """Whether a picker chose them."""
    relevance: list[tuple[Entity, float]] = field(default_factory=list)
    """Each copy candidate's first mention with its Global Relevance, if the model has that."""
    privacy_entities: list[Entity] = field(default_factory=list)
    """The document's entities, pronouns included, if the extractor has PD-Sum's labels."""
    copies: list[TracedEntity] = field(default_factory=list)
    """What the copy head wrote, whether or not the tagger found it again in the summary."""


class Summary(str):
    """The summary's text: a `str` that also has `entities`. In a notebook it shows beside its source."""

    entities: list[TracedEntity]
    truncated: bool
    """Whether the length limit stopped it before it ended."""
    unmet: list[str]
    """The entities that were asked for and are missing, or were excluded and are there."""
    faithful: bool | None = None
    """Whether faithful decoding left no unsupported entity. None if it was not asked for."""
    _evidence: Evidence | None = None

    def __new__(
        cls, text: str, entities: Iterable[TracedEntity] = (), truncated: bool = False, unmet: Sequence[str] = ()
    ) -> Self:
        summary = super().__new__(cls, text)
        summary.entities, summary.truncated, summary.unmet = list(entities), truncated, list(unmet)
        return summary

    def to_dict(self) -> dict[str, Any]:
        """The fields that `eros summarize --json` prints after `id`."""
        fields: dict[str, Any] = {"prediction": str(self), "entities": [asdict(entity) for entity in self.entities]}
        fields |= {} if self.faithful is None else {"faithful": self.faithful}
        return fields | ({"unmet": self.unmet} if self.unmet else {})

    def _repr_html_(self) -> str | None:
        from eros.report.summaries import Report  # It imports this module.

        return Report(self)._repr_html_() if self._evidence else None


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
