"""Reads the answers on a blind sheet, as a person typed them or a model wrote them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from unicodedata import normalize

from eros.data.columns import Columns, plain
from eros.data.examples import cell_text
from eros.data.labeled_summaries import label_of
from eros.data.tables import Placed, Row, read_table
from eros.terminal import log
from eros_extraction.errors import ErosError

QUESTIONS = ("true", "useful")
NOTES = ("kind", "words", "correction")
CRITERIA = ("informativeness", "conciseness", "fluency", "entity_coverage")
"""The EROS paper's readers gave these ratings, from `LOWEST` to `HIGHEST`."""
LOWEST = 1
HIGHEST = 5

Answers = dict[str, Row]
"""One reader's answers, by the item's code and then by the column. A blank answer is None."""


def read_answers(sheet: Path, codes: Collection[str], key: Path) -> Answers:
    """Read a filled sheet, whose rows may be in any order, and add `good`. `codes` are the items in `key`."""
    rows = list(_rows(sheet))
    header = {name for _, row in rows for name in row}
    if not header & {"item", "id"} or not header & {"true", *CRITERIA}:
        raise ErosError(f"{sheet}: it needs the columns `item` and `true`. Keep the header as `eros compare` wrote it.")
    answers = Answers()
    for place, row in rows:
        code = _typed(row.get("item") or row.get("id"))
        if code in answers:
            raise ErosError(f"{sheet}, {place}: {code} is there twice. Give each reader a sheet of their own.")
        if code not in codes:
            raise ErosError(f"{sheet}, {place}: {key} has no item {code!r}. Name this sheet's own key with --key.")
        where = f"{sheet}, {place} ({code})"
        answer: Row = {name: _rating(row.get(name), f"{where}: {name}") for name in CRITERIA if name in header}
        answer |= {name: label_of(_typed(row.get(name)), name, where, False) for name in QUESTIONS if name in header}
        if header.issuperset(QUESTIONS):
            answer["good"] = answer["true"] and answer["useful"]
        answers[code] = answer | {name: cell_text(row[name]) for name in NOTES if _typed(row.get(name))}
    ratings = [answers.get(code, {}).get(name) for code in codes for name in CRITERIA if name in header]
    if blank := ratings.count(None):
        log.warning(f"{sheet}: {blank} of {len(ratings)} ratings are blank, and are left out.")
    return answers


def _rows(sheet: Path) -> Iterator[Placed]:
    """Yield a row for each summary, with plain column names. In JSON Lines, a document's line holds its summaries."""
    for place, line in read_table(sheet, Columns(id="item")).rows:
        held = line.get("summaries", line)
        for row in held if isinstance(held, list) else [held]:
            if not isinstance(row, dict):
                raise ErosError(f"{sheet}, {place}: `summaries` holds {row!r:.40}. Keep an object for each summary.")
            yield place, {plain(normalize("NFKC", name).partition("(")[0]): cell for name, cell in row.items()}


def _typed(cell: Any) -> str:
    """Normalize what a reader typed. A mark that says "nothing here" becomes the empty text."""
    text = normalize("NFKC", cell_text(cell) or "").casefold().lstrip("'").rstrip(".")
    return "" if text in ("-", "–", "—", "n/a", "na", "none", "null") else text


def _rating(cell: Any, where: str) -> float | None:
    if not (number := _typed(cell).replace(",", ".")):
        return None
    with suppress(ValueError):
        if LOWEST <= float(number) <= HIGHEST:
            return float(number)
    raise ErosError(f"{where} is {cell!r:.40}. Write a number from {LOWEST} to {HIGHEST}, or leave it blank.")
