"""Defines a summary, and traces each of its entities to the source."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from eros.data.alignment import Candidate
from eros.data.preparation import Prepared
from eros.data.traced_text import TracedEntity, TracedText
from eros.data.vocabulary import Copy, Vocabulary
from eros.report.page import Report
from eros_extraction.entity import Entity, Extractor
from eros_extraction.statements import asserted_entities
from eros_extraction.support import locate, widen_to_values


class Summary(TracedText):
    """A `str` that also has `entities` and, once it is checked, `claims`. In a notebook it shows beside its source.

    Args:
        text: The summary.
        entities: Its entities, each traced to the source.
        truncated: Whether the length limit stopped it before it ended.
        unmet: The entities that were asked for and are missing, or were excluded and are there.
    """

    def _repr_html_(self) -> str | None:
        return Report(self)._repr_html_() if self.provenance else None


@dataclass
class Completion:
    """Holds a row, the actions generated for it, and the summary that they spell."""

    row: Prepared
    actions: list[int]
    summary: Summary
    unsupported: Sequence[Entity] = ()
    """Faithful decoding lists here the summary's entities that the source does not support."""
    relevance: Sequence[float] = ()
    """A model with Global Relevance gives each copy candidate this score."""


def expand_copies(
    vocabulary: Vocabulary, extractor: Extractor, rows: Sequence[Prepared], actions: Sequence[list[int]]
) -> list[Completion]:
    """Turn each row's actions into text, tag it, and trace its entities to the source."""
    actions = list(map(vocabulary.summary_in, actions))
    rendered = [vocabulary.render(taken, row.source.names) for row, taken in zip(rows, actions, strict=True)]
    found = asserted_entities(extractor, [text for text, _ in rendered])
    completions = []
    for row, taken, (text, copies), entities in zip(rows, actions, rendered, found, strict=True):
        traced = trace(text, entities, row.example.document, copies, row.source.candidates)
        completions.append(Completion(row, taken, Summary(text, traced, truncated=vocabulary.end_id not in taken)))
    return completions


def trace(
    summary: str,
    entities: Sequence[Entity],
    document: str,
    copies: Sequence[Copy] = (),
    candidates: Sequence[Candidate] = (),
) -> list[TracedEntity]:
    """Locate a summary's entities in its document. An entity within a copy points at the text that was copied."""
    traced: list[TracedEntity] = []
    for tagged in entities:
        entity = widen_to_values(tagged, summary)
        if traced and entity.start < traced[-1].end:  # Both are parts of one value.
            start = traced.pop().start
            entity = replace(entity, text=summary[start : entity.end], start=start)
        place = locate(entity, document)
        copy = next((c for c in copies if place and c.start <= tagged.start and tagged.end <= c.end), None)
        if copy and entity == tagged:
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
