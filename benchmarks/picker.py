"""How the picker's ROUGE grows with its training rows, by five-fold cross-validation. Give it no test data.

    python benchmarks/picker.py pd_sum/train.csv pd_sum/validation.csv

The picks are scored as they are. The last line picks with the reference in hand, which no summarizer can.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from eros.data.columns import Columns
from eros.data.examples import Example, examples_of
from eros.data.picker import Span, picked_by_reference, text_at
from eros.data.tables import read_table
from eros.process import as_command
from eros.training.sft.picker import fit_picker
from eros_rewards.rouge import rouge

FOLDS = 5
Picked = tuple[Example, list[Span]]


def held_out(examples: Sequence[Example], rows: int, ratio: float) -> list[Picked]:
    found = []
    for fold in range(FOLDS):
        others = [example for at, example in enumerate(examples) if at % FOLDS != fold]
        picker = fit_picker(others[:rows], ratio)
        found += [(example, picker.pick(example.document)) for example in examples[fold::FOLDS]]
    return found


def scores(picked: Sequence[Picked]) -> str:
    pairs = [(text_at(e.document, spans), e.summary or "") for e, spans in picked]
    return " / ".join(f"{100 * mean(rouge(f'rouge{kind}', *pair) for pair in pairs):.1f}" for kind in "12L")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+", help="tables of documents and references")
    parser.add_argument("--ratio", type=float, default=1.3, help="as pick_ratio (default: %(default)s)")
    args = parser.parse_args()
    tables = (read_table(path, Columns()) for path in args.files)
    examples = [example for table in tables for example in examples_of(table, Columns(), need=["summary"])]
    most = len(examples) * (FOLDS - 1) // FOLDS
    for rows in sorted({most // part for part in (8, 4, 2, 1)} - {0}):
        print(f"{rows} rows: {scores(held_out(examples, rows, args.ratio))}")
    print(f"By the reference: {scores([(e, picked_by_reference(e.document, e.summary or '')) for e in examples])}")


if __name__ == "__main__":
    with as_command():
        main()
