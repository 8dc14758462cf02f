"""What `--verify` gains and costs, by a judge that takes no part in it.

    python -m benchmarks.verify xsum/test.jsonl --model google/flan-t5-base --max-source-length 384 --out rows.jsonl

`--out` gets both summaries of each row, to be read. A stopped run goes on from where that file ends.
"""

import argparse
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmarks.checker import plain_score
from eros import Summarizer
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import read_table
from eros.evaluation.bootstrap import compare
from eros.evaluation.scoring import score_examples
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros.rewards.checks.entailment import fastest_dtype, load_entailment_model

JUDGE, THRESHOLD = "nli:facebook/bart-large-mnli", 0.5
ROWS_PER_TURN = 16
WAYS = {"plain": False, "verify": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--max-source-length", type=int)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()
    logging.getLogger("eros").setLevel(logging.ERROR)
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])[: args.rows]
    summarizer = Summarizer.from_pretrained(args.model, max_source_length=args.max_source_length)
    judge = load_entailment_model(JUDGE, fastest_dtype(torch.device("cpu")))
    args.out.touch()
    for start in range(len(args.out.read_text().splitlines()), len(examples), ROWS_PER_TURN):
        turn = examples[start : start + ROWS_PER_TURN]
        rows: list[dict[str, Any]] = [{"id": example.id} for example in turn]
        judged: dict[tuple[str, str], float] = {}
        for way, verify in WAYS.items():
            written = summarizer([example.document for example in turn], verify=verify)
            scores = score_examples(turn, written, summarizer._extractor)
            for row, example, summary, own in zip(rows, turn, written, scores, strict=True):
                if (pair := (example.document, str(summary))) not in judged:
                    judged[pair] = plain_score(judge, *pair)
                own["judge"] = 100.0 * (judged[pair] > THRESHOLD)
                row[way] = {"prediction": summary, "verdict": summary.verdict, "scores": own}
        with args.out.open("a") as out:
            out.writelines(json.dumps(row) + "\n" for row in rows)
    done = list(map(json.loads, args.out.read_text().splitlines()))[: len(examples)]
    print(json.dumps(asdict(compare({way: [row[way]["scores"] for row in done] for way in WAYS})), indent=2))


if __name__ == "__main__":
    with as_command():
        main()
