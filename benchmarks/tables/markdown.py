"""Lay out the results of `eros compare` as the Markdown tables of the docs."""

from typing import Any, NamedTuple

from benchmarks.tables.plan import Plan


class Column(NamedTuple):
    title: str
    scores: list[str]
    digits: int = 1


COLUMNS = {
    "rouge": Column("ROUGE-1 / 2 / L", ["rouge1", "rouge2", "rougeL"]),
    "rouge1": Column("ROUGE-1", ["rouge1"]),
    "rouge2": Column("ROUGE-2", ["rouge2"]),
    "rougeL": Column("ROUGE-L", ["rougeL"]),
    "rouge1_recall": Column("ROUGE-1 recall", ["rouge1_recall"]),
    "src_p": Column("src_p", ["src_p"]),
    "src_p_by_bert": Column("Independent src_p", ["src_p_by_bert"]),
    "src_p_by_spacy": Column("Independent src_p", ["src_p_by_spacy"]),
    "sum": Column("sum_p / r / f", ["sum_p", "sum_r", "sum_f"]),
    "entities": Column("Entities", ["entities_per_summary"], 2),
    "supported_entities": Column("Supported entities", ["supported_entities"], 2),
    "supported_recall": Column("Supported recall", ["supported_recall"]),
    "broken_names": Column("Broken names", ["has_broken_name"]),
    "density": Column("`density`", ["density"]),
    "words": Column("Words", ["words_per_summary"]),
}


def markdown(plan: Plan, results: dict[str, list[dict[str, Any]]]) -> str:
    """Return a table of each system's means, and a table of its differences from its baselines."""
    columns = [COLUMNS[name] for name in plan.columns]
    compared = [COLUMNS[name] for name in plan.compared]
    means = []
    differences = []
    for name, comparisons in results.items():
        system = plan.systems[name]
        means.append([system.title, *(_means(comparisons[0]["scores"], column) for column in columns)])
        for baseline, comparison in zip(system.against, comparisons, strict=False):
            cells = [_difference(comparison["differences"], column) for column in compared]
            differences.append([system.title, plan.systems[baseline].title, *cells])
    return f"{_table([''], columns, means)}\n\n{_table(['', 'Against'], compared, differences)}"


def _means(scores: dict[str, Any], column: Column) -> str:
    means = [scores[name]["mean"] for name in column.scores]
    return " / ".join(f"{mean:.{column.digits}f}" for mean in means if mean is not None)


def _difference(differences: dict[str, Any], column: Column) -> str:
    """Format a difference with its interval. The difference is bold if the interval excludes 0."""
    difference = differences.get(column.scores[0])
    if not difference or difference["low"] is None:
        return ""
    mean = f"{difference['mean']:+.{column.digits}f}"
    if difference["low"] > 0 or difference["high"] < 0:
        mean = f"**{mean}**"
    return f"{mean} ({difference['low']:.{column.digits}f}, {difference['high']:.{column.digits}f})"


def _table(labels: list[str], columns: list[Column], rows: list[list[str]]) -> str:
    header = [*labels, *(column.title for column in columns)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
