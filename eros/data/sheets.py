"""Writes spreadsheets for people to fill in, as XLSX or CSV. No cell becomes a formula, a number or a date."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import openpyxl
from openpyxl.styles import Alignment, Font

from eros.data.delimited import FORMULA
from eros.data.files import replacing
from eros.terminal import printable

_CELL_LENGTH = 16_000
"""Excel keeps 32,767 UTF-16 units of a cell, and a character can take two."""
_NOT_TAKEN_AS_TEXT = re.compile(r"\s*[=+\-@'＝＋－＠]|[\t\n]|(?:(?=.*\d).{1,24}|(?i:true|false))\Z")


def write_sheet(path: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Write rows whose first cell is a code of ours. An overlong last cell continues in further columns."""
    rows = [[*map(_xml_safe, row[:-1]), *_in_pieces(_xml_safe(row[-1]))] for row in rows]
    further = range(2, max(map(len, rows)) - len(header) + 2)
    header = [*map(_xml_safe, header), *(f"{header[-1]}, part {number}" for number in further)]
    with replacing(path) as scratch:
        if path.suffix.lower() == ".xlsx":
            _workbook([header, *rows]).save(scratch)
            return
        # Excel needs the byte-order mark to read UTF-8.
        with scratch.open("w", encoding="utf-8-sig", newline="") as file:
            titles = [f"'{title}" if FORMULA.match(title) else title for title in header]
            csv.writer(file).writerows([titles, *([code, *map(_as_text, cells)] for code, *cells in rows)])


def _workbook(rows: Sequence[Sequence[str]]) -> openpyxl.Workbook:
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    for down, row in enumerate(rows, start=1):
        for across, text in enumerate(row, start=1):
            cell = sheet.cell(down, across, text or None)
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            cell.font = Font(bold=down == 1)
            if text:
                cell.data_type = "s"
                cell.quotePrefix = True
            column = sheet.column_dimensions[cell.column_letter]
            column.width = max(column.width, min(70, len(text) + 3))
    sheet.freeze_panes = "A2"
    return book


def _xml_safe(text: str) -> str:
    """Escape control characters, most of which XML cannot hold."""
    return re.sub(r"[\ufffe\uffff]", "\ufffd", printable(text.replace("\r\n", "\n")))


def _in_pieces(text: str) -> list[str]:
    return [text[at : at + _CELL_LENGTH] for at in range(0, len(text) or 1, _CELL_LENGTH)]


def _as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run or convert. CSV has no other protection."""
    return f"'{cell}" if _NOT_TAKEN_AS_TEXT.match(cell) else cell
