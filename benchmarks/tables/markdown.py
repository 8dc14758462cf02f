"""Scored rows to the tables of the docs."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.tables.plan import Plan, Row
from eros.evaluation.bootstrap import compare
from eros.evaluation.metrics import mean, means

_COLUMNS = {
    "rouge": ("ROUGE-1 / 2 / L", "rouge1", "rouge2", "rougeL"),
    "rouge1": ("ROUGE-1", "rouge1"),
    "rouge2": ("ROUGE-2", "rouge2"),
    "rougeL": ("ROUGE-L", "rougeL"),
    "src_p": ("src_p", "src_p"),
    "src_p_sets": ("By sets", "src_p_sets"),
    "src_p_independent": ("Independent", "src_p_independent"),
    "sum": ("sum_p / r / f", "sum_p", "sum_r", "sum_f"),
    "supported_recall": ("Supported recall", "supported_recall"),
    "entities": ("Entities", "entities_per_summary"),
    "supported_entities": ("Supported entities", "supported_entities"),
    "broken_names": ("Broken names", "broken_names"),
    "words": ("Words", "words_per_summary"),
    "minutes": ("Minutes", "minutes"),
}
_DIGITS = {"entities_per_summary": 2, "supported_entities": 2, "minutes": 0}


def tables(plan: Plan, done: Mapping[str, dict[str, Any]]) -> str:
    """The means, and then each row's differences from its baseline. Those whose interval leaves out 0 are bold."""
    done = _over_seeds(plan, done)
    rows = [plan.rows[name] for name in done]
    mean_of = {name: means(found["rows"]) | {"minutes": found["minutes"]} for name, found in done.items()}
    lines = [
        [_title(row, done[row.name]), *(_cell(mean_of[row.name], _COLUMNS[name][1:]) for name in plan.columns)]
        for row in rows
    ]
    gaps = [
        [row.title, plan.rows[row.against].title, *_gaps(done[row.against], done[row.name], plan.compared)]
        for row in rows
        if row.against and row.against in done
    ]
    return f"{_table([''], plan.columns, lines)}\n\n{_table(['', 'Against'], plan.compared, gaps)}"


def _over_seeds(plan: Plan, done: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each document's mean over those of a row's seeds that are done."""
    others = {name: [other.name for other in row.other_seeds()] for name, row in plan.rows.items()}
    merged = {}
    for name in done:
        if not any(name in names for names in others.values()):
            runs = [done[run] for run in (name, *others[name]) if run in done]
            rows = [means(scores) for scores in zip(*(run["rows"] for run in runs), strict=True)]
            merged[name] = {"rows": rows, "minutes": mean(run["minutes"] for run in runs), "seeds": len(runs)}
    return merged


def _title(row: Row, found: dict[str, Any]) -> str:
    lacks_seeds = found["seeds"] <= len(row.seeds)
    return (row.title or row.name) + (f" ({found['seeds']} of {len(row.seeds) + 1} seeds)" if lacks_seeds else "")


def _cell(scores: Mapping[str, float | None], names: Sequence[str]) -> str:
    return " / ".join(f"{scores[name]:.{_DIGITS.get(name, 1)}f}" for name in names if scores.get(name) is not None)


def _gaps(baseline: dict[str, Any], ours: dict[str, Any], columns: Sequence[str]) -> list[str]:
    differences = compare({"baseline": baseline["rows"], "ours": ours["rows"]}).systems[1].differences
    cells = []
    for score in (_COLUMNS[name][1] for name in columns):
        gap = differences.get(score)
        digits = _DIGITS.get(score, 1)
        if gap and gap.low is not None:
            size = f"{gap.mean:+.{digits}f}"
            cells.append(f"{f'**{size}**' if gap.clear else size} ({gap.low:.{digits}f}, {gap.high:.{digits}f})")
        else:
            cells.append("")
    return cells


def _table(labels: list[str], columns: Sequence[str], lines: list[list[str]]) -> str:
    header = [*labels, *(_COLUMNS[name][0] for name in columns)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])
