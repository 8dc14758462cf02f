"""Compares systems, which are runs or files of predictions: pairs their rows by id, and writes their page."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from eros.data.columns import Columns
from eros.data.examples import Example
from eros.data.tables import load_cell, read_table
from eros.data.traced_text import Provenance, TracedEntity
from eros.evaluation.bootstrap import RESAMPLES, Comparison, Estimate, Estimates, compare
from eros.evaluation.metrics import CLAIM_METRICS, REFERENCE_FREE_METRICS, REFERENCE_METRICS, Scores
from eros.generation.summary import Summary
from eros.model.folder import METRICS_FILE, RESULTS_FILE
from eros.report import curves
from eros.report.page import render, write_page
from eros.report.views import document_view
from eros.terminal import some
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.text import read_text

_WORST_ROWS = 10
_ENTITIES = TypeAdapter(list[TracedEntity])
SCORE_NAMES = (*REFERENCE_METRICS[:4], "src_p", *REFERENCE_METRICS[4:], *REFERENCE_FREE_METRICS[1:], *CLAIM_METRICS)
OTHER_FIELDS = (
    "id prediction entities faithful verdict score claims rows rows_without_entities empty_summaries "
    "unfaithful_summaries truncated source_truncated"
).split()
"""`eros evaluate` and its `--per-row` write these fields beside the scores."""


@dataclass(frozen=True)
class System:
    name: str
    examples: Sequence[Example]
    """The examples' documents are empty if no file has the documents."""
    summaries: Sequence[Summary]
    scores: Sequence[Scores]
    history: list[dict[str, float]]
    """The lines of a run's `metrics.jsonl`."""
    recorded: Scores
    """A run's own validation scores, which are shown if there are no rows."""


def system_of(name: str, examples: Sequence[Example], summaries: Sequence[Summary], scores: Sequence[Scores]) -> System:
    """Build a system. If `name` is a run's folder, add the run's curves and validation scores."""
    log = Path(name, METRICS_FILE)
    results = Path(name, RESULTS_FILE)
    table = read_table(log, Columns()) if log.is_file() and log.stat().st_size else None
    history = [row for _, row in table.rows if isinstance(row.get("step"), int)] if table else []
    with as_eros_error(f"{results}: it is damaged", "Copy it again, or delete it.", ValueError, AttributeError):
        stored = json.loads(read_text(results)) if results.is_file() else {}
        saved = stored.get("saved", stored) or {}  # `Trainer.save_metrics` writes the scores alone to this file.
    recorded = {n: saved[f"eval_{n}"] for n in SCORE_NAMES if f"eval_{n}" in saved}
    return System(name, examples, summaries, scores, history, recorded)


def paired(wanted: Sequence[Example], found: Sequence[Example], names: tuple[str, str]) -> list[Example]:
    """Reorder `found` to match `wanted` by id. `names` names both lists in errors."""
    by_key = dict(zip(_keys(found), found, strict=True))
    keys = _keys(wanted)
    for (lacking, having), odd in ((names[::-1], set(keys) - set(by_key)), (names, set(by_key) - set(keys))):
        if odd:
            raise ErosError(
                f"{lacking} lacks {len(odd)} of the rows of {having} (ids {some(sorted(key for key, _ in odd))}). "
                "Compare on the same rows; --data names them for a run."
            )
    for example, key in zip(wanted, keys, strict=True):
        other = by_key[key]
        if example.document and other.document and example.document.split() != other.document.split():
            raise ErosError(f"{other.origin} has another document than {example.origin}. Give the rows the same ids.")
    return [by_key[key] for key in keys]


def stored_system(name: str, examples: Sequence[Example], stored: Sequence[Example]) -> System:
    """Read back the summaries and scores that `eros evaluate --per-row` wrote. `stored` is paired with `examples`."""
    if not {"entities", "src_p", "entities_per_summary", "words_per_summary"} <= stored[0].row.keys():
        raise ErosError(
            f"{name}: it has neither documents nor scores. Give the documents with --data, "
            "or write the file with `eros evaluate --per-row`."
        )
    summaries = []
    scores = []
    for example, custom in zip(stored, custom_columns(stored), strict=True):
        problem = f"{example.origin}: its scores or entities are damaged"
        with as_eros_error(problem, "Write the file again.", TypeError, ValueError):
            entities = _ENTITIES.validate_python(load_cell(example.row["entities"]))
            summaries.append(Summary(example.prediction or "", entities))
            cells = {score: example.row[score] for score in SCORE_NAMES if score in example.row}
            built_in = {score: None if cell in (None, "") else float(cell) for score, cell in cells.items()}
        scores.append(built_in | custom)
    return system_of(name, examples, summaries, scores)


def custom_columns(examples: Sequence[Example]) -> list[Scores]:
    """Return the scores that `--metrics` added to a file of `--per-row`. Any other file has none."""
    header = examples[0].row if "words_per_summary" in examples[0].row else {}
    names = [name for name in header if name not in (*SCORE_NAMES, *OTHER_FIELDS)]
    names = [name for name in names if all(type(e.row[name]) in (int, float, type(None)) for e in examples)]
    return [{name: example.row[name] for name in names} for example in examples]


def comparison_of(systems: Sequence[System], seed: int, resamples: int = RESAMPLES) -> Comparison:
    if systems[0].examples:
        return compare({system.name: system.scores for system in systems}, seed, resamples)
    recorded = [Estimates(s.name, {name: Estimate(v) for name, v in s.recorded.items()}, {}) for s in systems]
    return Comparison(0, seed, 0, recorded)


def write_comparison(path: Path, systems: Sequence[System], comparison: Comparison) -> None:
    rows = range(len(systems[0].examples))
    differing = [at for at in rows if len({str(system.summaries[at]) for system in systems}) > 1]
    documents = []
    for number, at in enumerate(_worst_rows(systems, differing if len(systems) > 1 else rows)):
        example = systems[0].examples[at]
        summaries = {system.name: system.summaries[at] for system in systems}
        # What one model read and found relevant says nothing of the others.
        own = systems[0].summaries[at].provenance if len(systems) == 1 else None
        provenance = own or Provenance(example.id, example.document)
        documents.append(document_view(number, provenance, summaries, example.summary))
    charts = curves.charts([system.history for system in systems])
    page = render("comparison.html", documents, comparison=comparison, differing=len(differing), charts=charts)
    write_page(path, page)


def _worst_rows(systems: Sequence[System], rows: Iterable[int]) -> list[int]:
    """Return the worst of `rows`, ranked by empty summaries, failed claims, unsupported entities and ROUGE-L."""

    def badness(at: int) -> tuple[bool, int, int, float]:
        summaries = [system.summaries[at] for system in systems]
        return (
            any(not summary.strip() for summary in summaries),
            sum(claim.verdict != "supported" for summary in summaries for claim in summary.claims or ()),
            sum(not entity.supported for summary in summaries for entity in summary.entities),
            -min(system.scores[at].get("rougeL") or 0 for system in systems),
        )

    return sorted(rows, key=badness, reverse=True)[:_WORST_ROWS]


def _keys(examples: Iterable[Example]) -> list[tuple[str, int]]:
    """Key each row by its id as text, since CSV has no numbers, and by a count, since an id can repeat."""
    seen = Counter[str]()
    keys = []
    for name in (str(example.id) for example in examples):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
