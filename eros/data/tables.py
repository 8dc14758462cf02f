"""The one reader and writer of tables: files, Hub data sets, and data sets in memory."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from eros.data.columns import Columns
from eros.data.delimited import parse_delimited
from eros.data.json_rows import parse_json
from eros.data.text import format_of, read_text, replacing
from extraction.errors import ErosError, first_line

TABLE_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """Rows, each with its place (`line 7`) in `source`. A row may lack some of the columns."""

    source: str
    rows: list[tuple[str, Row]]

    def __post_init__(self) -> None:
        if not self.rows:
            raise ErosError(f"{self.source}: there are no rows. It needs column names and at least one document.")

    @cached_property
    def header(self) -> list[str]:
        return list(dict.fromkeys(name for _, row in self.rows for name in row))


def read_table(path: Path, columns: Columns) -> Table:
    """Read a file in one of `TABLE_FORMATS`. `columns` helps to find the header under a title."""
    kind, source = format_of(path), str(path)
    if not path.exists():
        raise ErosError(f"{path}: there is no such file. Check the path.")
    if kind in (".csv", ".tsv"):
        return Table(source, list(parse_delimited(read_text(path), source, columns)))
    if kind in (".json", ".jsonl", ".ndjson"):
        return Table(source, list(parse_json(read_text(path), source)))
    if kind == ".parquet":
        try:
            return table_of(pyarrow.parquet.read_table(path).to_pylist(), source)
        except (pyarrow.ArrowException, OSError) as error:
            raise ErosError(f"{path}: cannot read it as Parquet ({first_line(error)}). Save it again.") from error
    raise ErosError(f"{path}: this is not a table that eros reads. Save it as one of {', '.join(TABLE_FORMATS)}.")


def table_of(rows: Iterable[Mapping[str, Any]], source: str) -> Table:
    """A table from a `datasets.Dataset` or a list of dicts."""
    placed = []
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise ErosError(f"{source}, row {number}: found {row!r:.40}, not a dict. Pass one split of a data set.")
        placed.append((f"row {number}", dict(row)))
    return Table(source, placed)


def read_dataset(name: str, config: str | None, split: str) -> Table:
    """One split of a data set on the Hub or in a folder. A split can be sliced, as in `train[:1000]`."""
    import datasets  # Takes a second, which reading a file need not wait for.

    try:
        rows = datasets.load_dataset(name, config, split=split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise ErosError(
            f"data set {name}: cannot load the split {split!r} ({first_line(error)}). "
            "Check its name, its dataset_config and the split."
        ) from error
    return table_of(rows, f"{name} ({split})")


def write_table(path: Path, header: Sequence[str], rows: Sequence[Row]) -> None:
    """Write UTF-8 in the format that the file's name gives."""
    kind = writable_format(path)
    with replacing(path) as scratch:
        if kind == ".parquet":
            try:
                table = pyarrow.table({name: [row.get(name) for row in rows] for name in header})
            except pyarrow.ArrowException as error:
                raise ErosError(f"{path}: a column mixes types ({first_line(error)}). Write .jsonl.") from error
            pyarrow.parquet.write_table(table, scratch)
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            if kind in (".csv", ".tsv"):
                writer = csv.DictWriter(file, header, delimiter="," if kind == ".csv" else "\t")
                writer.writeheader()
                writer.writerows(
                    {k: json_line(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows
                )
            elif kind == ".json":
                file.write(json_line(rows) + "\n")
            else:
                file.writelines(json_line(row) + "\n" for row in rows)


def writable_format(path: Path) -> str:
    """The format that `write_table` would use. Call it before long work."""
    if path.suffix.lower() not in TABLE_FORMATS:
        raise ErosError(f"{path}: eros cannot write this format. End the name in one of {', '.join(TABLE_FORMATS)}.")
    return path.suffix.lower()


def load_cell(cell: Any) -> Any:
    """A list or an object from a cell, which in CSV holds it as JSON. Any other cell is returned as it is."""
    with suppress(ValueError):
        return json.loads(cell) if isinstance(cell, str) else cell
    return cell


def json_line(value: Any) -> str:
    """JSON on one line, in ASCII: no terminal obeys it, and no reader splits it."""
    return json.dumps(value, default=str)
