"""Reads tables as spreadsheets save them: CSV, TSV and XLSX. Every cell stays text."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from eros.data.columns import USUAL_NAMES, Columns
from eros.data.files import unzipping
from eros_extraction.errors import ErosError

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 20
FORMULA = re.compile(r"'*\s*(?![+-]?[\d.,]+\Z)[=+\-@＝＋－＠]")
"""Matches a cell that a spreadsheet would run. eros writes an apostrophe before it, and reads past that."""
_ESCAPED = re.compile(rf"\A'(?={FORMULA.pattern})")
_PROSE = re.compile(r"[.!?]\s*\Z|(?:\S+\s+){4}")
_MAX_CELL_LENGTH = 30_000_000
"""The limit is above a document's. Without a limit, an unclosed quote would take in a file of any size."""

Lines = Callable[[], Iterator[str]]
Records = Iterator[tuple[str, list[str]]]
Rows = Iterator[tuple[str, dict[str, str]]]
Warn = Callable[[str], None]


def parse_delimited(lines: Lines, source: str, columns: Columns, warn: Warn) -> Rows:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    delimiter, header_line = _find_header(lines, columns)
    if any(line.strip(_DELIMITERS + " \n") for line in islice(lines(), header_line - 1)):
        warn(f"{source}: the header is on line {header_line}; what stands above it is not read.")
    records = _records(lambda: islice(lines(), header_line - 1, None), header_line, delimiter, source)
    records = ((place, [_ESCAPED.sub("", cell) for cell in cells]) for place, cells in records)
    return _rows_by_column(
        records, source, warn, f"Put double quotes around a cell that contains {delimiter!r}, or name the column."
    )


def parse_workbook(data: bytes, source: str, columns: Columns, warn: Warn) -> Rows:
    """Yield the rows of the first visible sheet that is not empty."""
    import openpyxl  # This is slow to import.
    from openpyxl.utils.escape import unescape

    with unzipping(data, source, "a workbook"), warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles.
        sheets = {}
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()
                rows = (["" if c is None else unescape(str(c)) for c in _trimmed(row)] for row in sheet.values)
                sheets[sheet.title] = [(f"row {at}", row) for at, row in enumerate(rows, start=1) if any(row)]
    title, *others = [name for name in sheets if sheets[name]] or [""]
    records = sheets.get(title, [])
    top = _header_among([cells for _, cells in records[:_MAX_HEADER_ROW]], columns)
    if top or others:
        warn(f"{source}: only the sheet {title!r} is read, from its header in {records[top][0]}.")
    return _rows_by_column(iter(records[top:]), source, warn, "Name the column.")


def _trimmed(row: Sequence[object]) -> Sequence[object]:
    """Drop the empty cells at the end of a row. One formatted cell can make a row 16,384 cells wide."""
    filled = (at for at, cell in enumerate(row, start=1) if cell is not None)
    return row[: max(islice(filled, len(row) - row.count(None)), default=0)]


def _header_among(records: Sequence[list[str]], columns: Columns) -> int:
    """Return the header's index: the first record with a known column name and a cell for each column below it."""
    ranks = [_rank(cells, columns) for cells in records]
    widths = [max((at for at, cell in enumerate(cells, start=1) if cell.strip()), default=0) for cells in records]
    best = max(range(len(records)), key=ranks.__getitem__, default=0)
    for at, cells in enumerate(records[:best]):
        # A line such as "Source,Acme" above the header has its known name first.
        is_note = not _rank(cells[1:], columns)[0] and not any(_PROSE.search(cell) for cell in records[best])
        if ranks[at][0] and widths[at] >= widths[best] and not is_note:
            return at
    return best


def _rank(cells: list[str], columns: Columns) -> tuple[int, int]:
    """Rank a possible header by its number of known column names, and then by whether it has several cells."""
    cells = [cell for cell in cells if cell.strip()]
    # A line of prose has many commas, and can have "text" between two of them.
    if max(map(len, cells), default=0) > 64:
        return 0, 0
    return sum(columns.match(role, cells) is not None for role in USUAL_NAMES), min(len(cells), 2)


def _rows_by_column(records: Records, source: str, warn: Warn, advice: str) -> Rows:
    _, header = next(records, ("", []))
    header = [name.strip() for name in header]
    named = [name for name in header if name]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise ErosError(f"{source}: two columns are called {repeated[0]!r}. Rename one.")
    for place, cells in records:
        if [cell.strip() for cell in cells] == header:
            warn(f"{source}, {place}: the header stands here again, and is not read as a row.")
            continue
        # Only a first column may go without a name: that is how pandas saves its index.
        if any(cell.strip() and not any(header[at : at + 1]) for at, cell in enumerate(cells) if at):
            raise ErosError(
                f"{source}, {place}: the row has {len(cells)} cells, but the header names {len(named)}. {advice}"
            )
        yield place, {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}


def _find_header(lines: Lines, columns: Columns) -> tuple[str, int]:
    """Return the delimiter and the header's line number. A line within a quoted cell cannot be the header."""
    candidates = [((0, 0), -1, ",", 1)]
    for delimiter in _DELIMITERS:
        reader = csv.reader(islice(lines(), 100 * _MAX_HEADER_ROW), delimiter=delimiter, skipinitialspace=True)
        starts = [1]
        records = []
        with suppress(csv.Error):
            for cells in islice(reader, _MAX_HEADER_ROW):
                records.append([] if cells[:1] and cells[0].startswith("sep=") else cells)
                starts.append(reader.line_num + 1)
        if records:
            at = _header_among(records, columns)
            candidates.append((_rank(records[at], columns), -starts[at], delimiter, starts[at]))
    # A header with a known name and several cells is not outdone by a later line that another delimiter splits.
    return max(candidates, key=lambda found: (min(found[0][0], 1), found[0][1], found[1], found[0][0]))[2:]


def _records(lines: Lines, first: int, delimiter: str, source: str) -> Records:
    """Split lines into cells. TSV often has no quoting, so its cells may begin with quoted speech or a lone quote."""
    if delimiter == "\t":
        tabs = {line.count("\t") for line in lines() if line.strip()}
        has_equal_widths = len(tabs) == 1 and tabs != {0}
        try:
            spans_lines = sum("\n" in "".join(cells) for _, cells in _quoted_records(lines, first, delimiter, source))
            unquoted = has_equal_widths and spans_lines > 0
        except ErosError:
            unquoted = has_equal_widths or not any(line.count('"') % 2 for line in lines())
        if unquoted:
            return (
                (f"line {n}", line.rstrip("\n").split("\t")) for n, line in enumerate(lines(), first) if line.strip()
            )
    return _quoted_records(lines, first, delimiter, source)


def _quoted_records(lines: Lines, first: int, delimiter: str, source: str) -> Records:
    typed_with_spaces = f"{delimiter} " in next(lines(), "")
    reader = csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=typed_with_spaces)
    start = first
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield f"line {start}", cells
            start = first + reader.line_num
    except csv.Error as error:
        raise ErosError(
            f"{source}, line {start}: a quote in this row is not closed properly ({error}). "
            'Close it, and write a quote inside a quoted cell twice ("").'
        ) from error
