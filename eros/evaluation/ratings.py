"""Writes a blind sheet on which readers judge summaries, and turns their answers into scores and training rows."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import Any
from unicodedata import normalize

from eros.data.columns import Columns, plain
from eros.data.examples import cell_text
from eros.data.files import replacing
from eros.data.labeled_summaries import label_of
from eros.data.sheets import write_sheet
from eros.data.tables import Placed, Row, read_table, write_table
from eros.evaluation.metrics import Scores, mean, means
from eros.evaluation.systems import System
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 2
QUESTIONS = ("true", "useful")
SHARES = ("true", "good")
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


@dataclass(frozen=True)
class Item:
    """Says which system wrote one of a sheet's summaries, and for which row. A key of format 1 has no texts."""

    system: str
    row: int
    id: str | int
    prediction: str = ""


@dataclass(frozen=True)
class Key:
    systems: list[str]
    items: dict[str, Item]
    documents: dict[str, str]
    """The text of each document, by the number of its row."""


def key_path(sheet: Path) -> Path:
    return sheet.with_suffix(".key.json")


def export_sheet(path: Path, systems: Sequence[System], count: int, seed: int, with_criteria: bool) -> None:
    """Write a sheet and its key for `count` random rows. Each document is shown once, with its summaries shuffled."""
    rng = random.Random(seed)
    examples = systems[0].examples
    if not examples or not examples[0].document:
        raise ErosError("--sheet: the readers need the documents. Give them with --data.")
    chosen = [
        Item(system.name, at, examples[at].id, system.summaries[at].strip())
        for at in rng.sample(range(len(examples)), min(len(examples), count))
        for system in rng.sample(systems, len(systems))
    ]
    # Every item's code has this stamp, so that a sheet cannot be read with another sheet's key.
    stamp = hashlib.sha256(repr(chosen).encode()).hexdigest()[:4]
    items = {f"item-{stamp}-{number}": item for number, item in enumerate(chosen, start=1)}
    asked = [*QUESTIONS, *NOTES, *(f"{name} ({LOWEST}-{HIGHEST})" for name in CRITERIA if with_criteria)]
    groups = defaultdict[int, list[Row]](list)
    for code, item in items.items():
        groups[item.row].append({"item": code, "summary": item.prediction or "(empty)", **dict.fromkeys(asked)})
    if path.suffix.lower() == ".jsonl":
        write_table(path, [], [{"document": examples[at].document, "summaries": group} for at, group in groups.items()])
    else:
        rows = []
        for at, group in groups.items():
            shown = [examples[at].document] + [f"(the document of {group[0]['item']})"] * (len(group) - 1)
            rows += [[*(cell or "" for cell in row.values()), text] for row, text in zip(group, shown, strict=True)]
        write_sheet(path, ["item", "summary", *asked, "document"], rows)
    key = Key([system.name for system in systems], items, {str(at): examples[at].document for at in groups})
    with replacing(key_path(path)) as scratch:
        write_versioned(scratch, FORMAT_VERSION, asdict(key))
    log.info(f"Wrote {path}, with {len(groups)} of {len(examples)} documents. Keep {key_path(path)} from the readers.")


def read_key(path: Path) -> Key:
    with as_eros_error(f"{path}: the key is missing or damaged", "Name it with --key.", Exception):
        stored = read_versioned(path, FORMAT_VERSION)
        items = {code: Item(**item) for code, item in stored["items"].items()}
        return Key(stored["systems"], items, stored.get("documents", {}))


def scores_by_system(key: Key, readings: Sequence[Answers]) -> dict[str, list[Scores]]:
    """Return each system's scores for each document that was read, as means over the readers.

    The percentages `true` and `good` count a document only if every system's summary of it has an answer.
    """
    names = [name for name in (*SHARES, *CRITERIA) if any(name in row for sheet in readings for row in sheet.values())]
    documents = defaultdict[int, dict[str, Scores]](dict)
    for code, item in key.items.items():
        given = [sheet[code] for sheet in readings if code in sheet]
        documents[item.row][item.system] = {name: mean(row.get(name) for row in given) for name in names}
    for name in (name for name in SHARES if name in names):
        unread = 0
        for by_system in documents.values():
            is_read = all(scores[name] is not None for scores in by_system.values())
            unread += not is_read
            for scores in by_system.values():
                scores[name] = 100 * (scores[name] or 0) if is_read else None
        if unread:
            log.warning(f"`{name}` leaves out {unread} of {len(documents)} documents, where a summary has no answer.")
    read = [row for row in documents.values() if any(v is not None for scores in row.values() for v in scores.values())]
    if not read:
        raise ErosError("no document has an answer for each of its summaries. Fill in `true` and `useful`.")
    return {system: [row[system] for row in read] for system in key.systems}


def reader_agreement(readings: Sequence[Answers]) -> dict[str, Scores]:
    """Return the percentage of equal answers, and Cohen's kappa, as means over the pairs of readers."""
    found = defaultdict[str, list[Scores]](list)
    for name, (first, second) in product((*QUESTIONS, "good"), combinations(readings, 2)):
        pairs = [(first[code].get(name), second[code].get(name)) for code in first.keys() & second.keys()]
        if pairs := [pair for pair in pairs if None not in pair]:
            observed = fmean(one == other for one, other in pairs)
            first_yes, second_yes = map(fmean, zip(*pairs, strict=True))
            by_chance = first_yes * second_yes + (1 - first_yes) * (1 - second_yes)
            kappa = (observed - by_chance) / (1 - by_chance) if by_chance < 1 else None
            found[name].append({"agreement": 100 * observed, "kappa": kappa})
    return {name: means(figures) for name, figures in found.items()}


def training_rows(key: Key, readings: Sequence[Answers]) -> list[Row]:
    """Return a row for each distinct summary that was read, with the labels that most of its readers gave."""
    given = defaultdict[tuple[int, str | int, str], list[Row]](list)
    for code, item in key.items.items():
        given[item.row, item.id, item.prediction] += [sheet[code] for sheet in readings if code in sheet]
    rows = []
    for (at, row_id, prediction), answers in given.items():
        if (faithful := _majority(answers, "true")) is not None:
            row: Row = {"id": row_id, "document": key.documents[str(at)], "prediction": prediction}
            row |= {"faithful": faithful, "useful": _majority(answers, "useful")}
            agreeing = [answer for answer in reversed(answers) if answer.get("true") == faithful]
            rows.append(row | {name: answer[name] for answer in agreeing for name in NOTES if answer.get(name)})
    if not rows:
        raise ErosError("--output: no summary has an answer to `true` that most readers share. Fill that column in.")
    if left_out := len(given) - len(rows):
        log.warning(f"--output leaves out {left_out} of {len(given)} summaries, where `true` is blank or a tie.")
    return rows


def _majority(answers: Sequence[Row], name: str) -> bool | None:
    share = mean(answer.get(name) for answer in answers)
    return None if share is None or share == 0.5 else share > 0.5
