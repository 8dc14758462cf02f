"""Write a blind sheet of 200 rows that people have labelled, to measure a model's labels against theirs.

    python -m recipes.checker_data.agreement DATA WORK

Half of each set's rows are faithful. A row's prediction is one claim, and the people's label is only in the key.
"""

import argparse
import random
from collections import Counter, defaultdict
from pathlib import Path

from recipes.checker_data.documents import Document, read_rows
from recipes.checker_data.sheets import Summary, write_sheet

ROWS = {
    "defacto_validation": 30,
    "frank": 30,
    "bump": 26,
    "ragtruth_summary": 24,
    "diasumfact": 30,
    "faceval": 30,
    "summedits_news": 8,
    "summedits_ectsum": 8,
    "summedits_samsum": 8,
    "summedits_sales_call": 6,
}
MAX_WORDS = 400
MAX_ROWS_OF_A_DOCUMENT = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    rng = random.Random(0)
    summaries = defaultdict[tuple[str, str], list[Summary]](list)
    for name, count in ROWS.items():
        rows = [row for row in read_rows(args.data, f"claims/{name}") if len(row["document"].split()) <= MAX_WORDS]
        taken = Counter[bool]()
        for row in rng.sample(rows, len(rows)):
            of_document = summaries[f"claims/{name}", row["document"]]
            is_new = all(summary.claims != [row["prediction"]] for summary in of_document)
            if is_new and taken[row["faithful"]] < count // 2 and len(of_document) < MAX_ROWS_OF_A_DOCUMENT:
                taken[row["faithful"]] += 1
                of_document.append(Summary(row["id"], [row["prediction"]], row["faithful"]))

    chosen = [place for place in summaries if summaries[place]]
    rng.shuffle(chosen)
    # Documents are numbered anew, since a row's own id can give its label away.
    sheet = [(Document(f"a{number}", *place), summaries[place]) for number, place in enumerate(chosen, start=1)]
    write_sheet(args.work, "agreement-01", sheet)


if __name__ == "__main__":
    main()
