"""CSV and TSV as spreadsheets save them."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from eros.data.columns import USUAL_NAMES, Columns
from eros.extraction.errors import ErosError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20


Lines = Callable[[], Iterator[str]]


def parse_delimited(
    lines: Lines, source: str, columns: Columns, warn: Callable[[str], None]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row with its line. Every cell stays text."""
    csv.field_size_limit(2**31 - 1)
    delimiter, header_line = _find_header(lines(), columns)
    if any(line.strip(_DELIMITERS + " \n") for line in islice(lines(), header_line - 1)):
        warn(f"{source}: the header is on line {header_line}; what stands above it is not read.")
    records = _records(lambda: islice(lines(), header_line - 1, None), header_line, delimiter, source)
    _, header = next(records, (0, []))
    header = [name.strip() for name in header]
    named = [name for name in header if name]
    if repeated := {name for name in named if named.count(name) > 1}:
        raise ErosError(f"{source}: two columns are called {repeated.pop()!r}. Rename one.")
    for line, cells in records:
        if [cell.strip() for cell in cells] == header:
            warn(f"{source}, line {line}: the header stands here again, and is not read as a row.")
            continue
        # Only a first column may go without a name: that is how pandas saves its index.
        if any(cell.strip() and not any(header[at : at + 1]) for at, cell in enumerate(cells) if at):
            raise ErosError(
                f"{source}, line {line}: the row has {len(cells)} cells, but the header names {len(named)}. "
                f"Put double quotes around a cell that contains {delimiter!r}, or name the column."
            )
        cells += [""] * (len(header) - len(cells))
        yield f"line {line}", {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _find_header(lines: Iterator[str], columns: Columns) -> tuple[str, int]:
    """The delimiter and line that give the most known column names, then the most cells, then come first."""
    candidates = [(0, 0, -1, ",")]
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), start=1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = [
                    cell
                    for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                    if cell.strip()
                ]
                known = sum(columns.match(role, cells) is not None for role in USUAL_NAMES)
                # A line of prose has many commas, and can have "text" between two of them.
                if cells and max(map(len, cells)) <= 64 and not line.startswith("sep="):
                    candidates.append((known, min(len(cells), 2), -number, delimiter))
    _, _, line_before_zero, delimiter = max(candidates, key=lambda candidate: candidate[:3])
    return delimiter, -line_before_zero


def _records(lines: Lines, first: int, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    # TSV is often written with no quoting at all, so a cell may begin with quoted speech.
    if delimiter == "\t" and not any(line.count('"') % 2 for line in lines()):
        try:
            deque(_quoted_records(lines, first, delimiter, source), maxlen=0)
        except ErosError:
            return (
                (number, line.rstrip("\n").split("\t")) for number, line in enumerate(lines(), first) if line.strip()
            )
    return _quoted_records(lines, first, delimiter, source)


def _quoted_records(lines: Lines, first: int, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    typed_with_spaces = f"{delimiter} " in next(lines(), "")
    reader = csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=typed_with_spaces)
    start = first
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, cells
            start = first + reader.line_num
    except csv.Error as error:
        raise ErosError(
            f"{source}, line {start}: a quote in this row is not closed properly ({error}). "
            'Close it, and write a quote inside a quoted cell twice ("").'
        ) from error
