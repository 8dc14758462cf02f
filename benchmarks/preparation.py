"""Whether preparing data takes linear time and flat memory.

    python benchmarks/preparation.py cnndm/train.jsonl --rows 1000 10000

The file's rows are repeated to each count, every copy made different so that no cache helps. Each count runs in a new
process, from the file to an `SFTTrainer` that is ready to train. Memory is the process's own, without mapped files.
Seconds are the processor's, of which tagging uses one core. With `--ppo`, they run from the file to the end of a first
step instead.
"""

import argparse
import json
import logging
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
from transformers import TrainerCallback

from eros import PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import json_line, read_table
from eros.process import as_command, quiet_libraries


def measure(file: Path, model: str) -> dict[str, float]:
    os.environ["EROS_CACHE"], peak, process = str(file.parent / "cache"), 0, psutil.Process()

    def watch() -> None:
        nonlocal peak
        while True:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    args = SFTConfig(model_name_or_path=model, train_file=str(file), output_dir=str(file.parent / "run"), use_cpu=True)
    seconds = []
    with as_command():
        quiet_libraries()
        logging.getLogger("eros").setLevel(logging.ERROR)
        for _ in range(2):
            began = time.process_time()
            SFTTrainer(args=args)
            seconds.append((time.process_time() - began, peak))
    stored = sum(path.stat().st_size for path in file.parent.rglob("*.arrow"))
    return {
        "seconds": seconds[0][0],
        "peak_mb": seconds[0][1] / 1e6,
        "seconds_again": seconds[1][0],
        "stored_mb": stored / 1e6,
    }


def first_ppo_step(file: Path, model: str) -> dict[str, float]:
    os.environ["EROS_CACHE"], began, figures = str(file.parent / "cache"), time.process_time(), dict[str, float]()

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
        PPOTrainer(args=PPOConfig(**options), callbacks=[Watch()]).train()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--model", default="facebook/bart-base")
    parser.add_argument("--ppo", action="store_true")
    args = parser.parse_args()
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])
    for count in args.rows:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            with (file := Path(folder, "rows.jsonl")).open("w") as out:
                for at in range(count):
                    example = examples[at % len(examples)]
                    out.write(
                        json_line({"document": f"{example.document} ({at})", "summary": f"{example.summary} ({at})"})
                        + "\n"
                    )
            print(
                json.dumps(
                    {"rows": count, **pool.submit(first_ppo_step if args.ppo else measure, file, args.model).result()}
                ),
                flush=True,
            )


if __name__ == "__main__":
    main()
