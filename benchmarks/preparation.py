"""How long the first PPO step waits for a large table, in seconds of the processor.

    python benchmarks/preparation.py xsum/train.jsonl --rows 1000 100000

The file's rows are repeated to each count, every copy made different so that no cache helps. Each count runs in a new
process.
"""

import argparse
import json
import logging
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from eros import PPOConfig, PPOTrainer
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import json_line, read_table
from eros.process import as_command, quiet_libraries
from eros_rewards.defaults import PAPERS_REWARDS


def first_ppo_step(file: Path, model: str) -> dict[str, float]:
    os.environ["EROS_CACHE"] = str(file.parent / "cache")
    began = time.process_time()
    figures = dict[str, float]()

    class Watch(TrainerCallback):
        def on_step_begin(self, *event: object, **more: object) -> None:
            figures["seconds_to_begin"] = time.process_time() - began

        def on_step_end(self, *event: object, **more: object) -> None:
            figures["seconds"] = time.process_time() - began

    paths = {"model_name_or_path": model, "train_file": str(file), "output_dir": str(file.parent / "run")}
    with as_command():
        quiet_libraries()
        logging.getLogger("eros").setLevel(logging.ERROR)
        small = {"max_source_length": 384, "max_target_length": 24, "num_ppo_epochs": 1, "freeze_encoder": True}
        options: dict[str, Any] = {**paths, **small, "max_steps": 1, "save_strategy": "no", "use_cpu": True}
        options["rewards"] = list(PAPERS_REWARDS)  # A checker would drown the difference.
        PPOTrainer(args=PPOConfig(**options), callbacks=[Watch()]).train()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--model", default="facebook/bart-base")
    args = parser.parse_args()
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])
    for count in args.rows:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            with (file := Path(folder, "rows.jsonl")).open("w") as out:
                for at in range(count):
                    example = examples[at % len(examples)]
                    row = {"document": f"{example.document} ({at})", "summary": f"{example.summary} ({at})"}
                    out.write(json_line(row) + "\n")
            figures = pool.submit(first_ppo_step, file, args.model).result()
            print(json.dumps({"rows": count, **figures}), flush=True)


if __name__ == "__main__":
    main()
