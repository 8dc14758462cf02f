"""eros's SFT at its defaults, beside a stock `Seq2SeqTrainer` at its own.

    python benchmarks/sft_speed.py --data xsum/train.jsonl --json

Both train all of one model in fp32, on the same batches of 8 rows cut at its limit, each in a new process. eros also
trains its copy head and its penalty. The first step allocates, and is not timed.
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from ppo_speed import matmul_rate
from transformers import (
    AutoConfig,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    PrinterCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
)

from eros import SFTConfig, SFTTrainer
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import read_table
from eros.matmul import choose_matmul_backend
from eros.process import as_command, map_tensors

BATCH = 8


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *event: Any, **more: Any) -> None:
        self.ends.append(time.perf_counter())


def ours(name: str, rows: list[dict[str, Any]], options: dict[str, Any]) -> float:
    with as_command():
        choose_matmul_backend()
        map_tensors()
        SFTTrainer(name, SFTConfig(**options), rows, callbacks=[watch := Stopwatch()]).train()
    return watch.ends[-1] - watch.ends[0]


def stock(name: str, rows: list[dict[str, Any]], options: dict[str, Any]) -> float:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    limit = {"truncation": True, "max_length": model.config.max_position_embeddings}
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(**options),
        DataCollatorForSeq2Seq(tokenizer, model),
        [tokenizer(row["document"], text_target=row["summary"], **limit) for row in rows],
        callbacks=[watch := Stopwatch()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return watch.ends[-1] - watch.ends[0]


def needed_flops(name: str, rows: list[dict[str, Any]]) -> float:
    """Of the matmuls of a forward and a backward pass of a BART, on real tokens."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    config = AutoConfig.from_pretrained(name)
    width = config.d_model
    total = 0
    for row in rows:
        source, target = (len(tokenizer.encode(row[key], verbose=False)) for key in ("document", "summary"))
        source = min(source, config.max_position_embeddings)
        encoder = source * width * (8 * width + 4 * config.encoder_ffn_dim + 4 * source)
        decoder = target * width * (12 * width + 4 * config.decoder_ffn_dim + 4 * (source + target))
        total += config.encoder_layers * encoder + config.decoder_layers * (decoder + 4 * source * width**2)
        total += 2 * target * width * config.vocab_size
    return 3 * total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a table of documents and summaries")
    parser.add_argument("--model", default="facebook/bart-base")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    examples = examples_of(read_table(args.data, Columns()), Columns(), need=["summary"])[: args.steps * BATCH]
    rows = [{"document": example.document, "summary": example.summary} for example in examples]
    seconds = {}
    for side in (stock, ours):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            os.environ["EROS_CACHE"] = f"{folder}/cache"
            options = {"output_dir": f"{folder}/run", "max_steps": args.steps, "save_strategy": "no", "use_cpu": True}
            options |= {"disable_tqdm": True}
            seconds[side.__name__] = pool.submit(side, args.model, rows, options).result() / (args.steps - 1)
    least = needed_flops(args.model, rows) / args.steps / matmul_rate(torch.get_num_threads())
    results = {
        "speedup": seconds["stock"] / seconds["ours"],
        "seconds_per_step": seconds,
        "matmul_share": {side: least / taken for side, taken in seconds.items()},
    }
    print(json.dumps(results, indent=None if args.json else 2))


if __name__ == "__main__":
    with as_command():
        main()
