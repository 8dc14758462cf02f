"""Runs the rows of a table that are not done yet, and prints it in Markdown.

    python -m benchmarks.tables xsum DATA
    python -m benchmarks.tables cnndm DATA --split validation

DATA holds the folders that the table's YAML file names, such as `xsum/`. A row is done again when its data or settings,
or those of the row that it starts from, have changed. Several of these commands can share the work.
On few cores, set OMP_NUM_THREADS=1.
"""

import argparse
from pathlib import Path

from filelock import FileLock, Timeout

from benchmarks.tables.markdown import tables
from benchmarks.tables.plan import Plan, Row
from benchmarks.tables.runner import ensure_scored, scores_of
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros_extraction.errors import ErosError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", help="xsum, cnndm, dialogsum, pd_sum, or a YAML file like theirs")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, help="default: runs/tables/TABLE")
    parser.add_argument("--rows", nargs="*", help="run only these; with no name, print what is done")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="tune on validation")
    parser.add_argument(
        "--bf16", action="store_true", help="faster where the hardware has it, and far slower elsewhere"
    )
    args = parser.parse_args()
    plan = Plan.read(args.table, args.data, args.out, args.bf16)
    if unknown := set(args.rows or ()) - set(plan.rows):
        raise ErosError(f"--rows: there is no row {min(unknown)}. Choose from {', '.join(plan.rows)}.")
    plan.out.mkdir(parents=True, exist_ok=True)
    quiet_libraries()
    choose_matmul_backend()
    for name in plan.rows if args.rows is None else args.rows:
        run_unless_taken(plan, plan.rows[name], args.split)
    done = {name: found for name, row in plan.rows.items() if (found := scores_of(plan, row, args.split))}
    print(tables(plan, done))


def run_unless_taken(plan: Plan, row: Row, split: str) -> None:
    try:
        with FileLock(plan.out / f"{row.name}.{split}.lock", blocking=False):
            ensure_scored(plan, row, split)
    except Timeout:
        return


if __name__ == "__main__":
    with as_command():
        main()
