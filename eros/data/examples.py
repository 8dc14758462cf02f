"""Turns a table's rows into checked examples."""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, starmap
from typing import Any

from eros.data.columns import Columns, plain
from eros.data.conversations import read_conversation
from eros.data.tables import Row, Table, load_cell
from eros.terminal import log, one_line, some
from eros_extraction.errors import ErosError
from eros_extraction.separators import without_sentence_markers

_ROWS_MEASURED = 20
MAX_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class Example:
    """Holds one document. `origin` names its file and row for messages, and `row` holds all the row's cells."""

    id: str | int
    document: str
    origin: str
    summary: str | None = None
    prediction: str | None = None
    row: Row = field(default_factory=dict)
    references: tuple[str, ...] = ()
    """All references, if the row has several. `summary` is then the first of them."""
    page_starts: tuple[int, ...] = ()
    """The offset in `document` at which each page of a PDF begins."""
    failed_claims: tuple[str, ...] = ()
    """These claims of `summary` have failed a checker, and take no loss."""

    @property
    def size(self) -> int:
        """Return a rough measure of the work on this row. Writing and checking a summary costs more than reading."""
        return len(self.document) + 3 * len(self.summary or "")


class Examples:
    """Streams a table's rows as examples. The constructor checks every row, and keeps none in memory.

    The document is read, with the roles in `need`, and the roles in `want` that have a column. A blank cell in any of
    these is an error, or a counted skip, but an empty prediction stays. A role in `optional` is None wherever its
    column or cell is missing. Without `documents`, every document is empty.
    """

    def __init__(
        self,
        table: Table,
        columns: Columns,
        need: Collection[str] = (),
        want: Collection[str] = (),
        optional: Collection[str] = (),
        skip_blank_rows: bool = False,
        documents: bool = True,
    ) -> None:
        self.source = table.source
        self._table = table
        self._columns = columns = _skip_instruction_column(table, columns)
        self._optional = optional
        self._skip = skip_blank_rows
        self._takes_several = "summary" in want
        required = ["document", *need] if documents else need
        roles = [*required, *want, *optional]
        found = {role: columns.find(role, table.header, table.source, role in required) for role in roles}
        self._names = {role: name for role, name in found.items() if name}
        document_column = columns.match("document", table.header)
        self._chat_column = document_column if document_column == columns.match("summary", table.header) else None
        self._id_column = columns.find("id", table.header, table.source, required=False)
        self._skipped: dict[int, str] = {}
        self._replaced: dict[int, dict[str, Any]] = {}
        content = hashlib.sha256()
        for number, place, row in self._rows():
            if (texts := self._texts(row, self._origin(place, row)[1])) is None:
                self._skipped[number] = place
            else:
                content.update(f"{texts.get('document') or ''}\0{texts.get('summary')}\0".encode())
        skipped = list(self._skipped.values())
        self._count = table.count - len(skipped)
        self.fingerprint = content.hexdigest()[:16]
        self._warn_of_a_longer_column()
        if not self._count:
            needed = ", ".join(self._names.values())
            raise ErosError(f"{table.source}: no usable rows; each has a blank cell in {needed}.")
        if skipped:
            log.warning(
                f"{table.source}: skipped {len(skipped)} of {table.count} rows with a blank cell ({some(skipped)})."
            )

    def _warn_of_a_longer_column(self) -> None:
        """Warn if an unused column has far more text than the documents: `source` may hold a newspaper's name."""
        if not (chosen := self._names.get("document")) or self._columns.document:
            return
        sizes = Counter[str]()
        for _, row in islice(self._table.rows, _ROWS_MEASURED):
            sizes.update({name: len(cell) for name, cell in row.items() if isinstance(cell, str)})
        unused = [name for name in sizes if name not in self._names.values()]
        if (longest := max(unused, key=sizes.__getitem__, default=None)) and sizes[longest] > 5 * sizes[chosen] > 0:
            log.warning(
                f"{self._table.source}: the documents are read from {chosen!r}, though {longest!r} has far more text. "
                "Name the right one with --document_column."
            )

    def keep(self, wanted: Sequence[bool]) -> None:
        """Skip from now on each example that is not `wanted`."""
        if not all(wanted):
            rows = zip(self._rows(), wanted, strict=True)
            unwanted = {number: place for (number, place, _), is_wanted in rows if not is_wanted}
            self._skipped = self._skipped | unwanted  # A copy of these examples keeps its own rows.
            self._count = sum(wanted)
            self.fingerprint = hashlib.sha256(self.fingerprint.encode() + bytes(wanted)).hexdigest()[:16]

    def replace_summaries(self, summaries: Sequence[tuple[str, tuple[str, ...]]]) -> None:
        """Give each example another reference from now on, with its `failed_claims`. An empty one skips the example."""
        rows = zip(self._rows(), self, summaries, strict=True)
        self._replaced = {
            number: {"summary": text, "failed_claims": failed}
            for (number, *_), example, (text, failed) in rows
            if failed or text != example.summary
        }
        self.keep([bool(text) for text, _ in summaries])

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Example]:
        return starmap(self._example, self._rows())

    def _rows(self) -> Iterator[tuple[int, str, Row]]:
        numbered = enumerate(self._table.rows, start=1)
        return ((number, place, row) for number, (place, row) in numbered if number not in self._skipped)

    def _example(self, number: int, place: str, row: Row) -> Example:
        row_id, origin = self._origin(place, row)
        if (texts := self._texts(row, origin)) is None:
            raise ErosError(f"{origin}: the table changed while it was read. Run the command again.")
        document = texts.pop("document", None) or ""
        texts |= self._replaced.get(number, {})
        cells = {name: row.get(name) for name in self._table.header}
        return Example(number if row_id is None else row_id, document, origin, row=cells, **texts)

    def _origin(self, place: str, row: Row) -> tuple[str | int | None, str]:
        cell = row.get(self._id_column or "")
        row_id = cell if isinstance(cell, int) else cell_text(cell)
        return row_id, f"{self._table.source}, {place}" + ("" if row_id is None else f" (id {one_line(row_id)})")

    def _texts(self, row: Row, origin: str) -> dict[str, Any] | None:
        """Return the text fields of the row's example, or None if the row is to be skipped."""
        texts = dict[str, Any]()
        blank = []
        for role, name in self._names.items():
            cell = _part_of_conversation(row.get(name), role) if name == self._chat_column else row.get(name)
            listed = cell_texts(cell, origin, name)
            if role == "summary":
                listed = list(map(without_sentence_markers, listed))
            text = texts[role] = self._single_text(role, listed, origin)
            if role == "summary" and len(listed) > 1:
                texts["references"] = tuple(listed)
            if text is None or (not text.strip() and role != "prediction"):
                texts[role] = None
                if role not in self._optional:
                    blank.append(name)
        if blank and not self._skip:
            raise ErosError(f"{origin}: the column {blank[0]!r} is blank. Fill it in, or pass --skip_blank_rows.")
        return None if blank else texts

    def _single_text(self, role: str, texts: list[str], origin: str) -> str | None:
        if role == "document":
            return "\n\n".join(texts)
        if len(texts) > 1 and not (role == "summary" and self._takes_several):
            raise ErosError(
                f"{origin}: the column {self._names[role]!r} holds {len(texts)} texts, and one is needed here. "
                "Join them, or give each a row."
            )
        return texts[0] if texts else None


def _skip_instruction_column(table: Table, columns: Columns) -> Columns:
    """Read documents from `input` or `context` instead of `prompt`, if the prompt is constant or has less text."""
    chosen = columns.match("document", table.header)
    if columns.document or not chosen or plain(chosen) != "prompt":
        return columns
    other = columns.match("document", [name for name in table.header if name != chosen])
    rows = [row for _, row in islice(table.rows, _ROWS_MEASURED)]
    prompts, others = ([str(row.get(name or "") or "") for row in rows] for name in (chosen, other))
    is_instruction = len(set(prompts)) == 1 < len(set(others)) or sum(map(len, others)) > sum(map(len, prompts))
    return replace(columns, document=other) if other and is_instruction else columns


def _part_of_conversation(cell: Any, role: str) -> Any:
    """Return a conversation's last reply for the role `summary`, and the turns before that reply for any other role."""
    if (conversation := read_conversation(cell)) is None:
        return None if role == "summary" else cell
    return conversation.reply if role == "summary" else conversation.request


def examples_of(table: Table, columns: Columns, *roles: Any, **options: Any) -> list[Example]:
    return list(Examples(table, columns, *roles, **options))


def is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def cell_text(cell: Any) -> str | None:
    return None if is_missing(cell) else str(cell).strip() or None


def cell_texts(cell: Any, origin: str, column: str) -> list[str]:
    """Return the texts in a cell, which holds one text, a list of texts or a conversation. CSV spells those out."""
    loaded = load_cell(cell)
    if conversation := read_conversation(loaded):
        cell = conversation.request + conversation.reply
    elif isinstance(loaded, list) and all(isinstance(item, str | None) for item in loaded):
        cell = loaded
    if not isinstance(cell, list):
        return [] if is_missing(cell) else [_text(cell, origin, column)]
    return [text for item in cell if not is_missing(item) and (text := _text(item, origin, column)).strip()]


def _text(cell: Any, origin: str, column: str) -> str:
    if not isinstance(cell, str | int | float):
        raise ErosError(f"{origin}: the column {column!r} holds a {type(cell).__name__}. Make it one text.")
    if len(text := str(cell)) > MAX_CHARACTERS:
        raise ErosError(f"{origin}: the column {column!r} has more than {MAX_CHARACTERS:,} characters. Split it.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ErosError(f"{origin}: the column {column!r} holds half a Unicode character. Remove it.") from None
    return text
