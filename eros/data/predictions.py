"""Reads a table of predictions: joins it to its documents, and takes from it the targets or pairs to train on."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from eros.data.columns import Columns, plain
from eros.data.documents.files import document_of, files_in, kind_by_name, read_content
from eros.data.examples import Example, Examples, cell_text
from eros.data.files import format_of
from eros.data.labeled_summaries import label_of
from eros.data.tables import TABLE_FORMATS, Placed, Row, Table, load_cell, read_table
from eros.data.traced_text import supported_entities
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.support import supports
from eros_rewards.claims.scorer import UNSUPPORTED, UNVERIFIED

_ABOUT_A_PREDICTION = ("prediction", "faithful", "useful", "correction", "pair", "truncated")


def with_documents(table: Table, data: str | None, columns: Columns, encoding: str | None, all_columns: bool) -> Table:
    """Add to each row the document that has its id in `data`, which is a table, a folder or one document.

    With `all_columns`, a row also gets the other cells of its document's row, such as the reference.
    """
    has_documents = columns.match("document", table.header)
    if not data:
        if not has_documents and not columns.document and {"id", "prediction"} <= set(table.header):
            mend = "Name their table or folder with --data, or their column with --document_column."
            raise ErosError(f"{table.source}: it has predictions, and no documents. {mend}")
        return table
    if has_documents:
        raise ErosError(f"--data has no effect, since {table.source} has the column {has_documents!r}. Leave it out.")
    find = _finder(Path(data).expanduser(), columns, encoding)
    rows = []
    by_id = Examples(table, Columns(id=columns.match("id", table.header)), documents=False)
    for (place, row), example in zip(table.rows, by_id, strict=True):
        found = find(str(example.id))
        if len({source.document for source in found}) != 1:
            problem = "several documents" if found else "no document"
            raise ErosError(f"{example.origin}: {data} has {problem} with this id. Check --data and --id_column.")
        _check_entities(example, found[0])
        cells = {name: cell for name, cell in found[0].row.items() if plain(name) not in _ABOUT_A_PREDICTION}
        if not cells or not all_columns:
            cells = {columns.document or "document": found[0].document, columns.id or "id": example.id}
        rows.append((place, cells | row))
    return Table(table.source, lambda: rows)


def _finder(data: Path, columns: Columns, encoding: str | None) -> Callable[[str], list[Example]]:
    """Return a function that gives the documents with an id. A file's id is its path, as `summarize` was given it."""
    if format_of(data) in TABLE_FORMATS or not data.exists():
        by_id = defaultdict[str, list[Example]](list)
        for example in Examples(read_table(data, columns, encoding), columns, skip_blank_rows=True):
            by_id[str(example.id)].append(example)
        return by_id.__getitem__
    files = {path.resolve() for path in (files_in(data) if data.is_dir() else [data])}

    @cache
    def find(name: str) -> list[Example]:
        for folder in (Path(), data, *data.resolve().parents):  # `summarize` may have run in another folder.
            if (path := folder / name).resolve() in files:
                return [document_of(*read_content(path, kind_by_name(path)), str(path), encoding)]
        return []

    return find


def _check_entities(example: Example, source: Example) -> None:
    """Raise ErosError if `source` has none of the entities that were traced to the row's document.

    Rows without ids are numbered, so the ids of a wrong table would match.
    """
    with as_eros_error(f"{example.origin}: `entities` is damaged", "Write the file again.", TypeError, KeyError):
        traced = supported_entities(load_cell(example.row.get("entities")) or ())
    if traced and not any(supports(source.document, entity) for entity in traced):
        raise ErosError(f"{example.origin} was written from another document than {source.origin}. Check --data.")


class _Judged(NamedTuple):
    place: str
    row: Row
    prediction: str | None
    correction: str | None
    is_good: bool
    """A good prediction is not empty, truncated or corrected, has failed no checker, and has only true labels."""
    is_false: bool


def _judged(table: Table) -> Iterator[_Judged]:
    for place, row in table.rows:
        cells = {plain(name): cell_text(row.get(name)) for name in table.header}
        prediction = cells["prediction"]
        correction = None if cells.get("correction") == prediction else cells.get("correction")
        origin = f"{table.source}, {place}"
        labels = {name: label_of(cells[name], name, origin, False) for name in ("faithful", "useful") if name in cells}
        has_failed = correction or cells.get("verdict") in (UNSUPPORTED, UNVERIFIED) or not all(labels.values())
        is_truncated = label_of(cells.get("truncated"), "truncated", origin, False)
        is_good = bool(prediction) and not is_truncated and not has_failed
        yield _Judged(place, row, prediction, correction, is_good, labels.get("faithful") is False)


def with_targets(table: Table, columns: Columns) -> Table:
    """Make each good prediction and each correction a reference, unless another column has the references."""
    if {"item", "summary", "true"} <= set(table.header):
        raise ErosError(f"{table.source} is a blind sheet. Train on the rows that `eros ratings --output` makes of it.")
    column = columns.match("summary", table.header) or columns.summary
    if not columns.match("prediction", table.header) or plain(column or "prediction") != "prediction":
        return table

    def rows() -> Iterator[Placed]:
        for judged in _judged(table):
            if target := judged.prediction if judged.is_good else judged.correction:
                yield judged.place, judged.row | {column or "summary": target}

    good = corrections = 0
    for judged in _judged(table):
        good += judged.is_good
        corrections += bool(judged.correction)
    reasons = "empty, truncated, corrected, false, not useful or not judged"
    left_out = f"{table.count - good} predictions are left out as {reasons}"
    if not good + corrections:
        raise ErosError(f"{table.source}: all {left_out}. Add references or corrections.")
    log.warning(f"{table.source}: the references are {good} predictions and {corrections} corrections; {left_out}.")
    return Table(table.source, rows)


def with_pairs(table: Table, columns: Columns) -> Table:
    """Prefer each correction to its prediction, and each good prediction to each false one of the same document."""
    if not columns.match("prediction", table.header):
        mend = "Give --chosen_column correction, and name the corrected summaries with --rejected_column."
        raise ErosError(f"{table.source}: it has no column `prediction` to make pairs from. {mend}")
    document = columns.find("document", table.header, table.source, required=True) or ""
    rows = [(str(judged.row.get(document)), judged) for judged in _judged(table)]
    good = defaultdict[str, list[str | None]](list)
    for text, judged in rows:
        good[text] += [judged.prediction] if judged.is_good else []
    pairs = []
    used = set[tuple[str, str | None]]()
    for text, judged in rows:
        for chosen in dict.fromkeys([judged.correction, *(good[text] if judged.is_false else ())]):
            if chosen and judged.prediction:
                pairs.append((judged.place, judged.row | {"chosen": chosen, "rejected": judged.prediction}))
                used |= {(text, chosen), (text, judged.prediction)}
    if not pairs:
        mend = "Add corrections. To train on sampled pairs, give a table without `correction` and `useful`."
        raise ErosError(f"{table.source}: no prediction has a correction, or is false beside a good one. {mend}")
    unused = sum((text, judged.prediction) not in used for text, judged in rows)
    log.warning(f"{table.source}: corrections and labels give {len(pairs)} pairs; {unused} predictions are in none.")
    return Table(table.source, lambda: pairs)
