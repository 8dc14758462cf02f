"""The checker beside the plain way: every 300-word window against every sentence, one at a time, in fp32.

    python benchmarks/checker.py --data claims/defacto_validation.jsonl --json

Both use the same model and threads, and take turns on runs of rows. eros's time includes tagging and the search for
evidence. With a `faithful` column, each also gets its accuracy. `growth` is eros's time on a document of 20,000 words
over that on one of 2,000, where linear is 10.
"""

import argparse
import json
import logging
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from eros import Checker
from eros.data.columns import Columns
from eros.data.examples import Example, examples_of
from eros.data.labeled_summaries import labeled_summaries
from eros.data.tables import read_table
from eros.evaluation.agreement import agreement
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros_extraction.pretrained import fastest_dtype
from eros_extraction.sentences import split_sentences
from eros_rewards.claims.entailment import EntailmentModel, load_entailment_model

WINDOW_WORDS = 300
ROWS_PER_TURN = 8


def windows(document: str) -> list[str]:
    words = document.split()
    return [" ".join(words[at : at + WINDOW_WORDS]) for at in range(0, len(words), WINDOW_WORDS)]


def plain_score(model: EntailmentModel, document: str, summary: str) -> float:
    best = (max(model.probabilities([w], [claim])[0] for w in windows(document)) for claim in split_sentences(summary))
    return min(best, default=0.0)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def growth(checker: Checker, examples: list[Example]) -> float:
    words = [word for example in examples for word in example.document.split()]
    documents = (" ".join(islice(cycle(words), count)) for count in (2_000, 20_000))
    # Another summary each time, so that nothing is remembered.
    short, long = (
        timed(partial(checker, text, f"{examples[0].prediction} It is so{'!' * at}"))[1]
        for at, text in enumerate(documents)
    )
    return long / short


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a table of documents and predictions")
    parser.add_argument("--checker")
    parser.add_argument("--rows", type=int, default=48)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()
    logging.getLogger("eros").setLevel(logging.ERROR)
    table = read_table(args.data, Columns())
    examples = examples_of(table, Columns(), need=["prediction"])[: args.rows]
    checker = Checker(args.checker, device="cpu")
    model = load_entailment_model(args.checker)
    warm_up = "Weights are read from disk when they are first used."
    checker(warm_up, warm_up), plain_score(model, warm_up, warm_up)
    ours = []
    theirs = []
    seconds = {"eros": 0.0, "plain": 0.0}
    for start in range(0, len(examples), ROWS_PER_TURN):
        rows = [(e.document, e.prediction or "") for e in examples[start : start + ROWS_PER_TURN]]
        found, spent = timed(partial(checker, *zip(*rows, strict=True)))
        ours += found
        seconds["eros"] += spent
        for row in rows:
            score, spent = timed(partial(plain_score, model, *row))
            theirs.append(score)
            seconds["plain"] += spent
    results: dict[str, Any] = {"speedup": seconds["plain"] / seconds["eros"], "growth": growth(checker, examples)}
    results["seconds_per_row"] = {name: total / len(examples) for name, total in seconds.items()}
    results |= {"rows": len(examples), "dtype": str(fastest_dtype(model.backbone.device))}
    if "faithful" in table.header:
        labeled = labeled_summaries(table, Columns(), False, True)[: args.rows]
        results["eros"] = agreement(labeled, [s.score for s in ours], [s.verdict == "supported" for s in ours])
        results["plain"] = agreement(labeled, theirs, [score > 0.5 for score in theirs])
    print(json.dumps(results, indent=None if args.json else 2))


if __name__ == "__main__":
    with as_command(), tempfile.TemporaryDirectory() as os.environ["EROS_CACHE"]:
        main()
