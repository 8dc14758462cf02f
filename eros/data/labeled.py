"""Reads texts with labeled entities, as the EROS authors' word spans or as character offsets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import Table, load_cell
from eros_extraction.entity import Entity, trimmed
from eros_extraction.errors import ErosError

_WORD_SPANS = "span_posLabel"
_CHARACTER_SPANS = ("entities", "spans")


@dataclass(frozen=True)
class Labeled:
    text: str
    entities: list[Entity]
    origin: str


def labeled_texts(table: Table, columns: Columns, skip_blank_rows: bool = False) -> list[Labeled]:
    """Read the labeled texts. Raises ErosError for a span that is malformed, is outside its text, or overlaps."""
    column = next((name for name in (_WORD_SPANS, *_CHARACTER_SPANS) if name in table.header), None)
    if column is None:
        raise ErosError(
            f"{table.source}: there is no column of labeled spans. Its columns are "
            f"{', '.join(map(repr, table.header))}. Add `entities`, a list of objects with start, end and label."
        )
    read = _word_spans if column == _WORD_SPANS else _character_spans
    texts = []
    for example in examples_of(table, columns, skip_blank_rows=skip_blank_rows):
        try:
            spans = read(example.document, load_cell(example.row[column]))
            entities = sorted((_checked(example.document, *span) for span in spans), key=lambda entity: entity.start)
        except ErosError as error:
            raise ErosError(f"{example.origin}, {column}: {error}") from None
        for one, other in pairwise(entities):
            if other.start < one.end:
                raise ErosError(f"{example.origin}: the spans {one.text!r} and {other.text!r} overlap. Keep one.")
        texts.append(Labeled(example.document, entities, example.origin))
    return texts


def _word_spans(text: str, cell: Any) -> Iterator[tuple[Any, ...]]:
    if not isinstance(cell, dict):
        raise ErosError(f'found {cell!r:.40}. Write {{"FIRST;LAST": LABEL}}, or {{}} for no entities.')
    starts = [0, *accumulate(len(word) + 1 for word in text.split(" "))]
    for key, label in cell.items():
        if label is None:  # Parquet and `datasets` give every row all the other rows' keys.
            continue
        match = re.fullmatch(r"\s*(\d+)\s*;\s*(\d+)\s*", key)
        if not match or not int(match[1]) <= int(match[2]) < len(starts) - 1:
            raise ErosError(f"{key!r} is no span of its {len(starts) - 1} words. Write FIRST;LAST, counting from 0.")
        yield starts[int(match[1])], starts[int(match[2]) + 1] - 1, label


def _character_spans(text: str, cell: Any) -> Iterator[tuple[Any, ...]]:
    if not isinstance(cell, list):
        raise ErosError(f"found {cell!r:.40}. Write a list of objects with start, end and label, or [] for none.")
    for span in cell:
        if isinstance(span, dict) and span.keys() >= {"start", "end", "label"}:
            yield span["start"], span["end"], span["label"], span.get("text")
        elif isinstance(span, list | tuple) and len(span) == 3:
            yield tuple(span)
        else:
            raise ErosError(f"found {span!r:.60}. Give each span a start, an end and a label.")


def _checked(text: str, start: Any, end: Any, label: Any, stated: Any = None) -> Entity:
    if type(start) is not int or type(end) is not int or not 0 <= start < end <= len(text):
        raise ErosError(f"{start!r} to {end!r} is no span of its {len(text)} characters. Count characters from 0.")
    span = text[start:end]
    if stated not in (None, span) or not span.strip():
        raise ErosError(f"characters {start} to {end} are {span!r}, not {stated or 'an entity'!r}. Fix the offsets.")
    if not isinstance(label, str) or not label.strip():
        raise ErosError(f"the label of {span!r} is {label!r}. Make it a text.")
    return trimmed(text, start, end, label.strip())
