"""Reads JSON and JSON Lines, in the shapes that tables are saved in."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from eros_extraction.errors import ErosError
from eros_extraction.text import MAX_BYTES_HELD, too_large

_NOT_SPACE = re.compile(r"\S")


def parse_json(lines: Iterator[str], source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row with its place. The content, and not the file's name, decides between JSON and JSON Lines."""
    values = _values(lines, source)
    first = list(islice(values, 2))
    rows = _unwrapped(first[0][1]) if len(first) == 1 else None
    placed = chain(first, values) if rows is None else ((f"row {n}", row) for n, row in enumerate(rows, start=1))
    for place, row in placed:
        if not isinstance(row, dict):
            raise ErosError(
                f"{source}, {place}: found {json.dumps(row)[:40]}, not an object. Write each row as "
                '{"document": ..., "summary": ...}.'
            )
        yield place, row


def _values(lines: Iterator[str], source: str) -> Iterator[tuple[str, Any]]:
    """Yield the JSON values, a line at a time for as long as each line holds one value."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError):
                yield from _values_across_lines(_rest(line, lines, source), number, source)


def _rest(line: str, lines: Iterator[str], source: str) -> str:
    parts = [line]
    size = 0
    for part in lines:
        parts.append(part)
        if (size := size + len(part)) > MAX_BYTES_HELD:
            raise too_large(source, MAX_BYTES_HELD)
    return "".join(parts)


def _values_across_lines(text: str, first: int, source: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder()
    line = first
    counted = 0
    at = 0
    while following := _NOT_SPACE.search(text, at):
        at = following.start()
        line += text.count("\n", counted, at)
        counted = at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            # A cut-off line of JSON Lines is only noticed on the line after it.
            first_line = text[at:].partition("\n")[0].strip()
            at_fault = line if first_line.startswith('{"') else first + error.lineno - 1
            raise ErosError(
                f"{source}, line {at_fault}: broken or cut-off JSON ({error.msg.removesuffix(' at')}). "
                "Fix the line, or save the file again."
            ) from error
        except (ValueError, RecursionError) as error:
            raise ErosError(
                f"{source}, line {line}: JSON that is nested too deep, or has an endless number. Fix the line."
            ) from error
        yield f"line {line}", value


def _unwrapped(value: Any) -> list[Any] | None:
    """Return the rows of a file that is one JSON value, or None if that value is itself a row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    for key in ("data", "rows", "records"):
        if isinstance(rows := value.get(key), list):
            if isinstance(names := value.get("columns"), list) and all(isinstance(row, list) for row in rows):
                return [dict(zip(map(str, names), row, strict=False)) for row in rows]
            if all(isinstance(row, dict) for row in rows):
                return rows
    cells = list(value.values())
    if cells and all(isinstance(column, list) and len(column) == len(cells[0]) for column in cells):
        return [dict(zip(value, row, strict=True)) for row in zip(*cells, strict=True)]
    if cells and all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return [{name: column[index] for name, column in value.items()} for index in cells[0]]
    return None
