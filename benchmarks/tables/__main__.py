"""Train and score the systems of a table that are not done yet, and print the table in Markdown.

    python -m benchmarks.tables xsum DATA
    python -m benchmarks.tables two_commands DATA --set dialogsum

DATA holds a folder for each data set, such as `xsum/`. A system is run again when its data or options have changed,
or those of the system that it starts from. Its summaries stay in OUT/NAME.SPLIT.jsonl, for reading.
"""

import argparse
from pathlib import Path

from benchmarks.tables.markdown import markdown
from benchmarks.tables.plan import TABLES, Plan
from benchmarks.tables.runner import Runner
from eros import ErosError
from eros.process import as_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", help=f"{', '.join(TABLES)}, or a YAML file like theirs")
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", help="the data set's folder in DATA (default: the table's)")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="tune on validation")
    parser.add_argument("--systems", nargs="+", help="only these, and the systems that they are compared with")
    parser.add_argument("--bf16", action="store_true", help="faster on hardware that has it, and far slower elsewhere")
    parser.add_argument("--out", type=Path, help="default: runs/tables/TABLE/SET")
    args = parser.parse_args()
    plan = Plan.read(args.table, args.set)
    shown = [name for name, system in plan.systems.items() if system.title]
    if unknown := set(args.systems or ()) - set(shown):
        raise ErosError(f"--systems: the table has no {min(unknown)}. Choose from {', '.join(shown)}.")
    out = args.out or Path("runs/tables", Path(args.table).stem, plan.set)
    runner = Runner(plan, args.data, out, args.split, args.bf16)
    print(markdown(plan, {name: runner.compare(name) for name in args.systems or shown}))


if __name__ == "__main__":
    with as_command():
        main()
