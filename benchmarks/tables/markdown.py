"""Scored rows to the tables of the docs."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.tables.plan import Plan
from eros.evaluation.bootstrap import compare
from eros.evaluation.metrics import means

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
    "words": ("Words", "words_per_summary"),
    "minutes": ("Minutes", "minutes"),
}


def tables(plan: Plan, done: Mapping[str, dict[str, Any]]) -> str:
    """The means, and then each row's differences from its baseline. Those whose interval leaves out 0 are bold."""
    rows = [plan.rows[name] for name in done]
    mean_of = {name: means(found["rows"]) | {"minutes": found["minutes"]} for name, found in done.items()}
    lines = [
        [row.title or row.name, *(_cell(mean_of[row.name], _COLUMNS[name][1:]) for name in plan.columns)]
        for row in rows
    ]
    gaps = [
        [row.title, plan.rows[row.against].title, *_gaps(done[row.against], done[row.name], plan.compared)]
        for row in rows
        if row.against and row.against in done
    ]
    return f"{_table([''], plan.columns, lines)}\n\n{_table(['', 'Against'], plan.compared, gaps)}"


def _cell(scores: Mapping[str, float | None], names: Sequence[str]) -> str:
    digits = {"entities_per_summary": 2, "minutes": 0}
    return " / ".join(f"{scores[name]:.{digits.get(name, 1)}f}" for name in names if scores.get(name) is not None)


def _gaps(baseline: dict[str, Any], ours: dict[str, Any], columns: Sequence[str]) -> list[str]:
    differences = compare({"baseline": baseline["rows"], "ours": ours["rows"]}).systems[1].differences
    found = [differences.get(_COLUMNS[name][1]) for name in columns]
    return [
        ("**{:+.1f}**" if gap.clear else "{:+.1f}").format(gap.mean) + f" ({gap.low:.1f}, {gap.high:.1f})"
        if gap and gap.low is not None
        else ""
        for gap in found
    ]


def _table(labels: list[str], columns: Sequence[str], lines: list[list[str]]) -> str:
    header = [*labels, *(_COLUMNS[name][0] for name in columns)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])
