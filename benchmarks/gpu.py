"""The checks that need a GPU, on a random model of bart-large's shape, with no network.

    python benchmarks/gpu.py

It prints a line of JSON for each check, and exits non-zero if one fails. `--tiny` runs the same on a small model,
also on a CPU, which tests this script and nothing about a GPU.
"""

import argparse
import gc
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import spacy
import torch
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer
from transformers import BartConfig, BartForConditionalGeneration, BartTokenizer, TrainerCallback

from eros import PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.data.tables import write_table
from eros.process import as_command, quiet_libraries

ROOT = Path(__file__).resolve().parents[1]
STEPS, BATCH = 6, 8
Check = dict[str, Any]


class Meter(TrainerCallback):
    """The seconds of each step, and the peak of the GPU's memory."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        gc.collect()
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()

    def on_step_begin(self, *arguments: Any, **more: Any) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *arguments: Any, **more: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.began)

    def figures(self, unit: str) -> Check:
        peak = torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else None
        return {f"{unit}_per_second": BATCH * len(self.seconds[1:]) / sum(self.seconds[1:]), "peak_gb": peak}


def set_up(folder: Path, tiny: bool) -> None:
    """Writes the rows, a tagger of capitalized words, and the model."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(400)]
    rows = []
    for _ in range(BATCH):  # One batch, so that the losses of two steps can be compared.
        text = [
            rng.choice(words[:300]) if at % 12 else rng.choice(words[300:]).title()
            for at in range(rng.randint(30, 60 if tiny else 900))
        ]
        rows.append({"document": " ".join(text), "summary": " ".join(text[:25])})
    write_table(folder / "rows.jsonl", ["document", "summary"], rows)
    tagger: Any = spacy.blank("en")
    tagger.add_pipe("entity_ruler").add_patterns([{"label": "ORG", "pattern": [{"IS_TITLE": True}]}])
    tagger.to_disk(folder / "tagger")
    pieces = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces.train_from_iterator([row["document"] for row in rows], 3000, show_progress=False, special_tokens=specials)
    learned = json.loads(pieces.to_str())["model"]
    BartTokenizer(vocab=learned["vocab"], merges=list(map(tuple, learned["merges"]))).save_pretrained(folder / "start")
    small = {"vocab_size": 3000, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0}
    torch.manual_seed(0)
    BartForConditionalGeneration(BartConfig(**small if tiny else {})).save_pretrained(folder / "start")


def options(folder: Path, name: str, start: str, **more: Any) -> dict[str, Any]:
    return {
        "model_name_or_path": str(folder / start),
        "output_dir": str(folder / name),
        "train_file": str(folder / "rows.jsonl"),
        "extractor": f"spacy:{folder / 'tagger'}",
        "max_steps": STEPS,
        "per_device_train_batch_size": BATCH,
        "max_target_length": 48,
        "logging_steps": 1,
        "save_strategy": "no",
        "bf16": True,
        "use_cpu": not torch.cuda.is_available(),
    } | more


def logged(folder: Path, name: str) -> list[float]:
    return [json.loads(line)[name] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def distance(one: Path, other: Path) -> float:
    first, second = (load_file(folder / "model.safetensors") for folder in (one, other))
    return sum(float((first[name] - second[name]).square().sum()) for name in first) ** 0.5


def ratio_check(folder: Path, tolerance: float) -> Check:
    off = max(abs(ratio - 1) for ratio in logged(folder, "val/ratio_first"))
    return {"passed": off <= tolerance, "ratio_first_off_by": off}


def checks(folder: Path) -> Iterator[tuple[str, Check]]:
    for suffix, lora in (("", False), ("-lora", True)):
        SFTTrainer(
            args=SFTConfig(**options(folder, f"sft{suffix}", "start", use_peft=lora)), callbacks=[meter := Meter()]
        ).train()
        first, *_, last = logged(folder / f"sft{suffix}", "loss")
        yield f"sft{suffix} in bf16", {"passed": last < first, "loss": [first, last], **meter.figures("rows")}
        PPOTrainer(
            args=PPOConfig(**options(folder, f"ppo{suffix}", f"sft{suffix}", use_peft=lora)),
            callbacks=[meter := Meter()],
        ).train()
        yield f"ppo{suffix} in bf16", ratio_check(folder / f"ppo{suffix}", 0.02) | meter.figures("rollouts")

    saving = {"bf16": False, "max_steps": 3, "save_strategy": "steps", "save_steps": 2, "full_determinism": True}
    PPOTrainer(args=PPOConfig(**options(folder, "unbroken", "sft", **saving))).train()
    yield "ratio in fp32", ratio_check(folder / "unbroken", 1e-4)
    PPOTrainer(args=PPOConfig(**options(folder, "resumed", "sft", **saving))).train(folder / "unbroken/checkpoint-2")
    apart, moved = (distance(folder / "unbroken", folder / name) for name in ("resumed", "unbroken/checkpoint-2"))
    yield "resume", {"passed": apart == 0 < moved, "apart": apart, "last_step_moved": moved}
    for name in ("unbroken", "resumed"):
        shutil.rmtree(folder / name)

    (folder / "fsdp.yaml").write_text(json.dumps(options(folder, "fsdp", "sft", save_strategy="steps", max_steps=2)))
    launcher = ["-m", "accelerate.commands.launch", "--config_file", str(ROOT / "accelerate_configs/fsdp.yaml")]
    recipe = ["--num_processes", "1", str(ROOT / "recipes/ppo.py"), "--config", str(folder / "fsdp.yaml")]
    if status := subprocess.run([sys.executable, *launcher, *recipe]).returncode:
        yield "fsdp on one rank", {"passed": False, "status": status}
        return
    moved, check = distance(folder / "fsdp", folder / "sft"), ratio_check(folder / "fsdp", 0.02)
    yield "fsdp on one rank", check | {"passed": check["passed"] and moved > 0, "moved": moved}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    tiny = parser.parse_args().tiny
    if not torch.cuda.is_available() and not tiny:
        sys.exit("There is no GPU. Run it on a machine with one, or try the script with --tiny.")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":16:8")  # For full_determinism, before cuBLAS starts.
    quiet_libraries()
    device, passed = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu", []
    with tempfile.TemporaryDirectory() as os.environ["EROS_CACHE"]:
        set_up(folder := Path(os.environ["EROS_CACHE"]), tiny)
        for name, check in checks(folder):
            print(json.dumps({"check": name, "device": device, **check}), flush=True)
            passed.append(check["passed"])
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    with as_command():
        main()
