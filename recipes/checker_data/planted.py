"""Count how many true claims a checker fails, and how many planted errors it catches.

    python -m recipes.checker_data.planted DATA/claims/assistant_summaries.jsonl [--checker nli:NAME]

A row's `spans` are its errors. An error is caught if a claim that contains it is not supported. The true claims are
those of the rows without errors.
"""

import argparse
import json
from pathlib import Path

from eros import Checker
from eros.process import as_command, quiet_libraries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--checker")
    args = parser.parse_args()
    quiet_libraries()
    rows = [json.loads(line) for line in args.rows.read_text("utf-8").splitlines()]
    checked = Checker(args.checker)([row["document"] for row in rows], [row["prediction"] for row in rows])
    failed = list[bool]()
    caught = list[bool]()
    for row, summary in zip(rows, checked, strict=True):
        for claim in summary.claims or ():
            if not row["spans"]:
                failed.append(claim.verdict != "supported")
                if failed[-1]:
                    print(f"true, and failed at {claim.score:.2f}: {claim.text!r}")
        for span in row["spans"]:
            around = [c for c in summary.claims or () if c.start <= span["end"] and span["start"] <= c.end]
            caught.append(any(claim.verdict != "supported" for claim in around))
            if not caught[-1]:
                print(f"{span['kind']}, and passed: {[claim.text for claim in around]}")
    print(f"True claims failed: {sum(failed)} of {len(failed)}. Errors caught: {sum(caught)} of {len(caught)}.")


if __name__ == "__main__":
    with as_command():
        main()
