"""What faithful decoding costs, and what an independent tagger makes of it.

    python benchmarks/faithful.py xsum/test.jsonl --model runs/xsum-ppo --changed changed.jsonl

Both ways are timed in turns on the same runs of rows, from the text to the summaries, with the tagging of documents.
"""

import argparse
import json
import logging
import os
import tempfile
import time
from pathlib import Path

from eros import Summarizer, Summary
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import read_table, write_table
from eros.evaluation.metrics import aggregate
from eros.evaluation.row_scores import score_examples
from eros.generation.summary import trace
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros_extraction.loader import load_extractor

_ROWS_A_TURN = 56


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--judge", default="hf:dslim/bert-base-NER")
    parser.add_argument("--changed", type=Path, help="write the summaries that changed, to be read")
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()
    logging.getLogger("eros").setLevel(logging.ERROR)
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])[: args.rows]
    documents, summarizer = [example.document for example in examples], Summarizer.from_pretrained(args.model)
    summaries: dict[bool, list[Summary]] = {False: [], True: []}
    seconds = dict.fromkeys(summaries, 0.0)
    for start in range(0, len(documents), _ROWS_A_TURN):
        for faithful in summaries:
            with tempfile.TemporaryDirectory() as os.environ["EROS_CACHE"]:
                began = time.perf_counter()
                summaries[faithful] += summarizer(documents[start : start + _ROWS_A_TURN], faithful=faithful)
                seconds[faithful] += time.perf_counter() - began
    del os.environ["EROS_CACHE"]

    judge = load_extractor(args.judge)
    for faithful, written in summaries.items():
        scores = aggregate(score_examples(examples, written, summarizer.extractor))
        tagged = zip(written, judge(list(map(str, written))), documents, strict=True)
        judged = [Summary(text, trace(text, entities, document)) for text, entities, document in tagged]
        scores["src_p_by_judge"] = aggregate(score_examples(examples, judged, judge))["src_p"]
        scores["failed"] = sum(summary.faithful is False for summary in written)
        print(json.dumps({"faithful": faithful, "seconds": seconds[faithful], **scores}))
    changed = [
        {"id": example.id, "plain": plain, "faithful": rewritten}
        for example, plain, rewritten in zip(examples, *summaries.values(), strict=True)
        if plain != rewritten
    ]
    print(json.dumps({"changed": len(changed), "time_ratio": seconds[True] / seconds[False]}))
    if args.changed:
        write_table(args.changed, ["id", "plain", "faithful"], changed)


if __name__ == "__main__":
    with as_command():
        main()
