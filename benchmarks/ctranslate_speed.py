"""`--backend ctranslate2` beside transformers' own `generate` in fp32, from text to text.

    python -m benchmarks.ctranslate_speed xsum/test.jsonl --rows 64

Both cut, batch and decode alike. eros's time includes finding and tracing each summary's entities.
"""

import argparse
import json
import logging
import time
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from eros import Summarizer
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import read_table
from eros.evaluation.bootstrap import compare
from eros.process import as_command, quiet_libraries
from eros_rewards.rouge import rouge

SOURCE_TOKENS = 384
NEW_TOKENS = 64
BATCH = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--beams", type=int, default=4)
    args = parser.parse_args()
    quiet_libraries()
    logging.getLogger("eros").setLevel(logging.ERROR)
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])[: args.rows]
    examples = sorted(examples, key=lambda example: len(example.document))  # As eros does, to spare padding.
    ours = Summarizer.from_pretrained(args.model, backend="ctranslate2", max_source_length=SOURCE_TOKENS)
    plain = AutoModelForSeq2SeqLM.from_pretrained(args.model)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    shared: dict[str, Any] = {"num_beams": args.beams, "length_penalty": 1.0, "no_repeat_ngram_size": 3}

    def generate(texts: list[str]) -> list[str]:
        texts = [ours.model.settings.source_prefix + text for text in texts]
        inputs = tokenizer(texts, truncation=True, max_length=SOURCE_TOKENS, padding=True, return_tensors="pt")
        written = plain.generate(**inputs, max_new_tokens=NEW_TOKENS, min_length=0, **shared)
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    writers: dict[str, Any] = {
        "generate": generate,
        "ctranslate2": lambda texts: ours(texts, max_target_length=NEW_TOKENS, min_target_length=0, **shared),
    }
    documents = [example.document for example in examples]
    seconds = {}
    scores = dict[str, Any]()
    for name, write in writers.items():
        write(["A first call loads what is lazy."])
        began = time.perf_counter()
        texts = list(chain(*(write(documents[at : at + BATCH]) for at in range(0, len(documents), BATCH))))
        seconds[name] = time.perf_counter() - began
        scores[name] = [
            {"rougeL": 100 * rouge("rougeL", text, example.summary or "")}
            for text, example in zip(texts, examples, strict=True)
        ]
    speed_up = seconds["generate"] / seconds["ctranslate2"]
    print(json.dumps({"seconds": seconds, "speed_up": speed_up, **asdict(compare(scores))}))


if __name__ == "__main__":
    with as_command():
        main()
