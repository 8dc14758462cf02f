"""Print a checker's figures on each set of a file that `mix` wrote, as rows of a Markdown table.

    python -m recipes.checker_data.score runs/checker-rows/test.jsonl [--checker nli:NAME]

The calibration error is of the summaries' scores in ten bins of equal width, over all the sets.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eros import Checker
from eros.data.columns import Columns
from eros.data.labeled_summaries import LabeledSummary, labeled_summaries
from eros.data.tables import read_table
from eros.evaluation.agreement import agreement
from eros.process import as_command, quiet_libraries


def calibration_error(scores: Sequence[float], labels: Sequence[bool]) -> float:
    gaps = np.bincount(np.minimum(np.multiply(scores, 10).astype(int), 9), np.subtract(scores, labels))
    return float(np.abs(gaps).sum() / len(scores))


def table(rows: Sequence[LabeledSummary], scores: Sequence[float], passed: Sequence[bool]) -> str:
    lines = ["| | Rows | False ones that pass | True ones that fail | Balanced accuracy | AUC |", "|---" * 6 + "|"]
    for name in sorted({row.example.row["set"] for row in rows}):
        own = [at for at, row in enumerate(rows) if row.example.row["set"] == name]
        found = agreement([rows[at] for at in own], [scores[at] for at in own], [passed[at] for at in own])
        errors = (f"{1 - (found[share] or 0):.0%}" for share in ("false_caught", "true_passed"))
        cells = name, str(len(own)), *errors, f"{found['balanced_accuracy']:.3f}", f"{found['auc']:.3f}"
        lines.append(f"| {' | '.join(cells)} |")
    error = calibration_error(scores, [bool(row.faithful) for row in rows])
    return "\n".join([*lines, "", f"Calibration error: {error:.3f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--checker")
    parser.add_argument("--output", type=Path, help="also write each row's claims here")
    args = parser.parse_args()
    quiet_libraries()
    rows = labeled_summaries(read_table(args.rows, Columns()), Columns(), False, True)
    documents = [row.example.document for row in rows]
    texts = [row.example.prediction or "" for row in rows]
    checked = Checker(args.checker)(documents, texts)
    if args.output:
        args.output.write_text("".join(json.dumps(summary.to_dict()) + "\n" for summary in checked), "utf-8")
    print(table(rows, [summary.score or 0.0 for summary in checked], [s.verdict == "supported" for s in checked]))


if __name__ == "__main__":
    with as_command():
        main()
