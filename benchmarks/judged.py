"""Summarizers side by side, judged by an NLI model that takes no part in training or decoding.

    python -m benchmarks.judged xsum/test.jsonl --rows 200 --out runs/judged \\
        --system untrained google/flan-t5-base num_beams=4 max_source_length=384 --system dpo runs/xsum-claims-dpo

A system is a name, a model, and any options of `Summarizer`. Differences are from the first. Each system's summaries go
to OUT/NAME.jsonl, to be read, and a stopped run goes on from where that file ends.
"""

import argparse
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml

from benchmarks.checker import windows
from eros import Summarizer
from eros.data.columns import Columns
from eros.data.examples import Example, examples_of
from eros.data.tables import read_table
from eros.evaluation.bootstrap import compare
from eros.evaluation.metrics import Scores
from eros.evaluation.row_scores import score_examples
from eros.generation.summary import Summary
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros_extraction.pretrained import fastest_dtype
from eros_extraction.sentences import split_sentences
from eros_extraction.support import distinct
from eros_rewards.claims.entailment import EntailmentModel, load_entailment_model
from eros_rewards.rouge import stems

JUDGE = "nli:facebook/bart-large-mnli"
THRESHOLD = 0.5
ROWS_PER_TURN = 16
LOADING_OPTIONS = ("max_source_length", "dtype")


@cache
def judge() -> EntailmentModel:
    return load_entailment_model(JUDGE, fastest_dtype(torch.device("cpu")))


@cache
def holds(document: str, sentence: str) -> bool:
    words = set(stems(sentence))
    likeliest_first = sorted(windows(document), key=lambda window: -len(words.intersection(stems(window))))
    return any(judge().probabilities([window], [sentence])[0] > THRESHOLD for window in likeliest_first)


def judged(example: Example, summary: Summary) -> Scores:
    verdicts = [holds(example.document, sentence) for sentence in split_sentences(summary)] or [False]
    wanted = Counter(stems(example.summary or ""))
    return {
        "judged_summaries": 100.0 * all(verdicts),
        "judged_claims": 100 * sum(verdicts) / len(verdicts),
        "supported_entities": len(distinct(entity for entity in summary.entities if entity.supported)),
        "rouge1_recall": 100 * (wanted & Counter(stems(summary))).total() / max(1, wanted.total()),
    }


def scores_of(examples: Sequence[Example], model: str, options: dict[str, Any], out: Path) -> list[Scores]:
    out.touch()
    if (done := len(out.read_text().splitlines())) < len(examples):
        loading = {name: options.pop(name) for name in LOADING_OPTIONS if name in options}
        summarizer = Summarizer.from_pretrained(model, **loading)
        for start in range(done, len(examples), ROWS_PER_TURN):
            turn = examples[start : start + ROWS_PER_TURN]
            written = summarizer([example.document for example in turn], **options)
            rows = [
                {"id": example.id, "prediction": summary, "scores": scores | judged(example, summary)}
                for example, summary, scores in zip(
                    turn, written, score_examples(turn, written, summarizer.extractor), strict=True
                )
            ]
            with out.open("a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
    return [json.loads(line)["scores"] for line in out.read_text().splitlines()[: len(examples)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--system", nargs="+", action="append", required=True, metavar="NAME MODEL OPTION=VALUE")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()
    logging.getLogger("eros").setLevel(logging.ERROR)
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])[: args.rows]
    args.out.mkdir(parents=True, exist_ok=True)
    systems = {}
    for name, model, *given in args.system:
        options = {key: yaml.safe_load(value) for key, value in (option.split("=", 1) for option in given)}
        systems[name] = scores_of(examples, model, options, args.out / f"{name}.jsonl")
    print(json.dumps(asdict(compare(systems)), indent=2))


if __name__ == "__main__":
    with as_command():
        main()
