"""Rows to checked examples."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eros.data.columns import Columns
from eros.data.tables import Row, Table
from eros.data.text import format_of, read_text
from eros.terminal import log, some
from extraction.errors import ErosError

_NOT_PLAIN_TEXT = (".doc", ".docx", ".htm", ".html", ".ods", ".odt", ".pdf", ".rtf", ".xls", ".xlsx")
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Example:
    """One document. `origin` names its file and row for messages, and `row` holds all its cells."""

    id: str | int
    document: str
    origin: str
    summary: str | None = None
    prediction: str | None = None
    row: Row = field(default_factory=dict)


def examples_of(
    table: Table,
    columns: Columns,
    need: Collection[str] = (),
    want: Collection[str] = (),
    optional: Collection[str] = (),
    skip_blank_rows: bool = False,
) -> list[Example]:
    """Read the document, the roles in `need`, and those in `want` that the table has a column for.

    A blank cell in any of them is an error, or a counted skip. An empty prediction is a result, and stays.
    A role in `optional` is None wherever its column or cell is missing.
    """
    header = table.header
    names = {
        role: name
        for role in ("document", *need, *want, *optional)
        if (name := columns.find(role, header, table.source, required=role == "document" or role in need))
    }
    id_column = columns.find("id", header, table.source, required=False)
    examples, skipped = [], []
    for number, (place, row) in enumerate(table.rows, start=1):
        row_id = _id(row.get(id_column or ""))
        origin = f"{table.source}, {place}" + ("" if row_id is None else f" (id {row_id})")
        texts = {role: _text(row.get(name), origin, name) for role, name in names.items()}
        blank = [role for role, text in texts.items() if text is None or (not text.strip() and role != "prediction")]
        texts |= dict.fromkeys(role for role in blank if role in optional)
        blank = [role for role in blank if role not in optional]
        if blank and not skip_blank_rows:
            raise ErosError(
                f"{origin}: the column {names[blank[0]]!r} is blank. Fill it in, or pass --skip_blank_rows."
            )
        if blank:
            skipped.append(place)
            continue
        cells = {name: row.get(name) for name in header}
        document = texts.pop("document") or ""
        examples.append(Example(number if row_id is None else row_id, document, origin, row=cells, **texts))
    if not examples:
        raise ErosError(f"{table.source}: no usable rows; each has a blank cell in {', '.join(names.values())}.")
    if skipped:
        log.warning(
            f"{table.source}: skipped {len(skipped)} of {len(table.rows)} rows with a blank cell ({some(skipped)})."
        )
    return examples


def text_document(path: Path) -> Example:
    """A plain-text file as one document."""
    if format_of(path) in _NOT_PLAIN_TEXT:
        raise ErosError(f"{path}: eros does not read {format_of(path)} files. Save it as plain text or CSV.")
    if not (text := read_text(path).rstrip()):
        raise ErosError(f"{path}: the file is empty. Give a file that holds a document.")
    return Example(str(path), text, str(path))


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _id(cell: Any) -> str | int | None:
    if _is_missing(cell) or not str(cell).strip():
        return None
    return cell if isinstance(cell, int) else str(cell).strip()


def _text(cell: Any, origin: str, column: str) -> str | None:
    if _is_missing(cell):
        return None
    if not isinstance(cell, str | int | float):
        raise ErosError(f"{origin}: the column {column!r} holds a {type(cell).__name__}. Make it one text.")
    if _HALF_CHARACTER.search(text := str(cell)):
        raise ErosError(f"{origin}: the column {column!r} holds half a Unicode character. Remove it.")
    return text
