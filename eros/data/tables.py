"""Reads and writes all tables: files, Hub data sets, and data sets in memory."""

import ast
import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from eros.data.columns import Columns
from eros.data.delimited import FORMULA, parse_delimited, parse_workbook
from eros.data.files import format_of, line_reader, lines_in, replacing
from eros.data.json_rows import parse_json
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.text import decode_text, read_bytes

WRITTEN_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
TABLE_FORMATS = (*WRITTEN_FORMATS, ".xlsx")
_COLLECTION_START = re.compile(r"\s*[\[{]")
_PRINTED_ITEM = re.compile(r"""('(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|\})(\s+(?=['"{]))?""")
"""Matches a string or the end of a dict, and then the space before the next item if no comma comes first."""

Row = dict[str, Any]
Placed = tuple[str, Row]
"""A placed row comes after its place in the file, such as `line 7`."""


class Table:
    """Streams the rows of `source`, and keeps none in memory. A row may lack some of the columns.

    The constructor reads all rows once, so that a broken file fails at once.
    """

    def __init__(self, source: str, read: Callable[[], Iterable[Placed]]) -> None:
        self.source = source
        self._read = read
        self.count = 0
        names = dict[str, Any]()
        for _, row in read():
            self.count += 1
            names |= row
        if not self.count:
            raise ErosError(f"{source}: there are no rows. It needs column names and at least one document.")
        self.header = list(names)

    @property
    def rows(self) -> Iterator[Placed]:
        return iter(self._read())


def read_table(path: Path, columns: Columns, encoding: str | None = None) -> Table:
    """Read a file in one of `TABLE_FORMATS`. `columns` helps to find the header under a title."""
    if not path.exists():
        raise ErosError(f"{path}: there is no such file. Check the path.")
    if path.is_dir():
        raise ErosError(f"{path} is a folder, and not a table. `eros data write` makes a table from documents.")
    if format_of(path) not in TABLE_FORMATS:
        raise ErosError(f"{path}: this is not a table that eros reads. Save it as one of {', '.join(TABLE_FORMATS)}.")
    if path.suffix.lower() == ".parquet":
        return _parquet(path, str(path))
    if format_of(path) in (".parquet", ".xlsx"):
        return parse_table(read_bytes(path), format_of(path), str(path), columns)
    return _from_lines(line_reader(path, encoding), format_of(path), str(path), columns)


def parse_table(data: bytes, kind: str, source: str, columns: Columns, encoding: str | None = None) -> Table:
    """Read a table from bytes. `kind` is one of `TABLE_FORMATS`."""
    if kind == ".parquet":
        return _parquet(io.BytesIO(data), source)
    if kind == ".xlsx":
        rows = list(parse_workbook(data, source, columns, log.warning))
        return Table(source, lambda: rows)
    return _from_lines(lines_in(decode_text(data, source, encoding)), kind, source, columns)


def table_of(rows: Iterable[Mapping[str, Any]], source: str) -> Table:
    """Make a table from a `datasets.Dataset`, a pandas `DataFrame` or a list of dicts."""
    frame: Any = rows
    if hasattr(frame, "notna"):
        records = frame.astype(object).where(frame.notna(), None).to_dict("records")
        rows = [{str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()} for row in records]
    kept = rows if isinstance(rows, Sized) else list(rows)  # A stream need not give the same rows twice.
    return Table(source, lambda: _numbered(kept, source))


def _numbered(rows: Iterable[Any], source: str) -> Iterator[Placed]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise ErosError(f"{source}, row {number}: found {row!r:.40}, not a dict. Pass one split of a data set.")
        yield f"row {number}", dict(row)


def _from_lines(lines: Callable[[], Iterator[str]], kind: str, source: str, columns: Columns) -> Table:
    warn_once = cache(log.warning)
    if kind in (".csv", ".tsv"):
        return Table(source, lambda: parse_delimited(lines, source, columns, warn_once))
    return Table(source, lambda: parse_json(lines(), source))


def _parquet(file: Path | io.BytesIO, source: str) -> Table:
    import pyarrow.parquet  # This is slow to import, which other formats need not wait for.

    def rows() -> Iterator[Row]:
        failures = pyarrow.ArrowException, OSError, ValueError
        with as_eros_error(f"{source}: cannot read it as Parquet", "Save it again.", *failures):
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=256):
                yield from batch.to_pylist()

    return Table(source, lambda: _numbered(rows(), source))


def read_dataset(name: str, config: str | None, split: str | None, default_split: str = "train") -> Table:
    """Read one split of a data set on the Hub or in a folder. A split can be sliced, as in `train[:1000]`."""
    from eros.data.dataset_splits import load_split  # `datasets` takes a second to import.

    split = split or default_split
    return table_of(load_split(name, config, split, default_split), f"{name} ({split})")


def write_table(path: Path, header: Sequence[str], rows: Sequence[Row]) -> None:
    """Write UTF-8 in the format that the file's name gives."""
    kind = writable_format(path)
    with replacing(path) as scratch:
        if kind == ".parquet":
            import pyarrow.parquet

            with as_eros_error(f"{path}: a column mixes types", "Write .jsonl.", pyarrow.ArrowException):
                table = pyarrow.table({name: [row.get(name) for row in rows] for name in header})
            pyarrow.parquet.write_table(table, scratch)
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            if kind in (".csv", ".tsv"):
                csv.writer(file, delimiter="," if kind == ".csv" else "\t").writerows(_as_text(path, header, rows))
            elif kind == ".json":
                file.write(json_line(rows) + "\n")
            else:
                file.writelines(json_line(row) + "\n" for row in rows)


def _as_text(path: Path, header: Sequence[str], rows: Sequence[Row]) -> Iterator[list[Any]]:
    """Yield the CSV records, with an apostrophe before each cell that a spreadsheet would run as a formula."""
    marked = 0
    for cells in [header, *([row.get(name) for name in header] for row in rows)]:
        cells = [json_line(cell) if isinstance(cell, list | dict) else cell for cell in cells]
        formulas = [at for at, cell in enumerate(cells) if isinstance(cell, str) and FORMULA.match(cell)]
        marked += len(formulas)
        yield [f"'{cell}" if at in formulas else cell for at, cell in enumerate(cells)]
    if marked:
        log.warning(f"{path}: {marked} cells begin like a formula, so each got an apostrophe, which eros reads past.")


def writable_format(path: Path) -> str:
    """Return the format that `write_table` would use, or raise ErosError. Call this before long work."""
    if path.suffix.lower() not in WRITTEN_FORMATS:
        raise ErosError(f"{path}: eros cannot write this format. End the name in one of {', '.join(WRITTEN_FORMATS)}.")
    return path.suffix.lower()


def load_cell(cell: Any) -> Any:
    """Return the list or dict that a text cell spells, as JSON or as pandas saves it. Return other cells unchanged."""
    if not isinstance(cell, str) or not _COLLECTION_START.match(cell):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # NumPy prints no commas between items, and Python would join two such strings into one.
    with_commas = _PRINTED_ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), cell.strip())
    not_a_literal = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
    with suppress(*not_a_literal), warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes.
        return ast.literal_eval(with_commas)
    return cell


def json_line(value: Any) -> str:
    """Return JSON as one line of ASCII, which has no control character and which no reader splits."""
    return json.dumps(value, default=str)
