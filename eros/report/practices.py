"""A policy's entities to a table of its practices: a row for each sentence that describes one."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from eros_extraction.entity import Entity
from eros_extraction.privacy import QUESTIONS
from eros_extraction.sentences import sentence_spans
from eros_extraction.support import distinct


@dataclass(frozen=True)
class Practice:
    start: int
    end: int
    cells: list[list[Entity]]
    """For each of `QUESTIONS`."""


def practices(document: str, entities: Sequence[Entity]) -> list[Practice]:
    """`entities` are in text order. A sentence that gives only a means or a reason has a row too; a bare "we" not."""
    rows = []
    starts = [entity.start for entity in entities]
    for start, end in sentence_spans(document) if entities else ():
        within = entities[bisect_left(starts, start) : bisect_left(starts, end)]
        cells = {name: distinct(e for e in within if e.label in labels) for name, labels in QUESTIONS.items()}
        if cells["What"] or cells["How"] or cells["Why"]:
            rows.append(Practice(start, end, list(cells.values())))
    return rows
