"""Writes a blind sheet on which people rate summaries, as in the EROS paper, and reads their ratings back."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from eros.data.columns import Columns, plain
from eros.data.files import replacing
from eros.data.sheets import write_sheet
from eros.data.tables import read_table
from eros.evaluation.metrics import Scores, means
from eros.evaluation.systems import System
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
CRITERIA = ("informativeness", "conciseness", "fluency", "entity_coverage")
LOWEST = 1
HIGHEST = 5


def key_path(sheet: Path) -> Path:
    return sheet.with_suffix(".key.json")


def export_sheet(path: Path, systems: Sequence[System], documents: int, seed: int) -> None:
    """Write a sheet and its key for `documents` random rows. A document's summaries stand together, shuffled."""
    rng = random.Random(seed)
    examples = systems[0].examples
    if not examples or not examples[0].document:
        raise ErosError("--sheet: the raters need the documents. Give them with --data.")
    chosen = [
        (at, system)
        for at in rng.sample(range(len(examples)), min(len(examples), documents))
        for system in rng.sample(systems, len(systems))
    ]
    # Every item's code has this stamp, so that a sheet cannot be read with another sheet's key.
    stamp = hashlib.sha256(repr([(at, s.name, s.summaries[at]) for at, s in chosen]).encode()).hexdigest()[:4]
    rows = []
    items = {}
    for number, (at, system) in enumerate(chosen, start=1):
        code = f"item-{stamp}-{number}"
        items[code] = {"system": system.name, "row": at, "id": examples[at].id}
        rows.append([code, str(system.summaries[at]), *[""] * len(CRITERIA), examples[at].document])
    write_sheet(path, ["item", "summary", *(f"{name} ({LOWEST}-{HIGHEST})" for name in CRITERIA), "document"], rows)
    with replacing(key_path(path)) as scratch:
        write_versioned(scratch, FORMAT_VERSION, {"systems": [system.name for system in systems], "items": items})


def read_ratings(sheets: Sequence[Path], key: Path) -> dict[str, list[Scores]]:
    """Return each criterion's mean over the sheets, for each system and rated document."""
    systems, items = _read_key(key)
    given: dict[int, dict[str, list[Scores]]] = defaultdict(lambda: defaultdict(list))
    for sheet in sheets:
        ratings = _read_filled(sheet, items, key)
        if blank := len(CRITERIA) * len(items) - sum(v is not None for row in ratings.values() for v in row.values()):
            log.warning(f"{sheet}: {blank} of {len(CRITERIA) * len(items)} ratings are blank, and are left out.")
        for code, scores in ratings.items():
            system, row = items[code]
            given[row][system].append(scores)
    if not given:
        raise ErosError(f"{sheets[0]}: nothing is rated. Fill in numbers from {LOWEST} to {HIGHEST}.")
    return {system: [dict.fromkeys(CRITERIA) | means(row[system]) for row in given.values()] for system in systems}


def _read_key(path: Path) -> tuple[list[str], dict[str, tuple[str, int]]]:
    with as_eros_error(f"{path}: the key is missing or damaged", "Name it with --key.", Exception):
        stored = read_versioned(path, FORMAT_VERSION)
        return list(stored["systems"]), {code: (item["system"], item["row"]) for code, item in stored["items"].items()}


def _read_filled(sheet: Path, items: dict[str, tuple[str, int]], key: Path) -> dict[str, Scores]:
    """Read the ratings of a sheet by item, leaving out the rows that have none."""
    table = read_table(sheet, Columns(id="item"))
    ratings = {}
    seen = set()
    columns = {plain(normalize("NFKC", name).partition("(")[0]): name for name in table.header}
    if missing := [name for name in ("item", *CRITERIA) if name not in columns]:
        raise ErosError(f"{sheet}: it has no column {missing[0]!r}. Keep the header as `eros compare` wrote it.")
    for place, row in table.rows:
        cells = {name: "" if row.get(column) is None else str(row[column]) for name, column in columns.items()}
        code = cells["item"].strip().lower()
        if code in seen:
            raise ErosError(f"{sheet}, {place}: {code} is there twice. Give each rater a sheet of their own.")
        if code not in items:
            raise ErosError(f"{sheet}, {place}: {key} has no item {code!r}. Name this sheet's own key with --key.")
        seen.add(code)
        scores = {name: _rating(cells[name], f"{sheet}, {place}: {name}") for name in CRITERIA}
        if any(score is not None for score in scores.values()):
            ratings[code] = scores
    return ratings


def _rating(cell: str, where: str) -> float | None:
    if not cell.strip():
        return None
    number = normalize("NFKC", cell).strip().lstrip("'").replace(",", ".")
    with suppress(ValueError):
        if LOWEST <= float(number) <= HIGHEST:
            return float(number)
    raise ErosError(f"{where} is {cell!r:.40}. Write a number from {LOWEST} to {HIGHEST}, or leave it blank.")
