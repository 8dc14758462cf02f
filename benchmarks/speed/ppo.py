"""Time a PPO step of eros beside one of TRL 0.11.4, the last release that has PPO for encoder-decoders.

Both get the same model, rows, lengths, reward, epochs, minibatch, threads and trained weights, in fp32. Every summary
has the full length, since the end token is suppressed. A step samples, rewards and updates, with no encoder states kept
from before. Each side runs in a new process, whose second step is timed. The first run installs that TRL with pip.
"""

import json
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from benchmarks.speed.ppo_eros import time_step
from benchmarks.speed.timing import Figures, first_examples, matmul_rate
from eros import ErosError

ROWS = 4
TRL = ["trl==0.11.4", "transformers==4.45.2", "accelerate==1.0.1", "peft==0.13.2", "rich", "rouge-score"]
SETTINGS = {"source_tokens": 512, "new_tokens": 48, "epochs": 4, "minibatch": 4, "learning_rate": 1e-5}


def measure(
    file: Path, name: str = "facebook/bart-base", *, group: int, freeze_encoder: bool, environment: Path
) -> Figures:
    """`group` is the number of summaries sampled for each document, and `environment` the folder for TRL."""
    job: dict[str, Any] = {**SETTINGS, "model": name, "group": group, "freeze_encoder": freeze_encoder}
    job["threads"] = torch.get_num_threads()
    job["rows"] = [{"document": row.document, "summary": row.summary} for row in first_examples(file, ROWS)]
    theirs = _time_trl_step(job, environment)
    ours = time_step(job)
    for work in ("source_tokens", "actions", "trained_weights"):
        if ours[work] != theirs[work]:
            raise ErosError(f"the two did not do the same work: {work} differs in {ours} and {theirs}.")
    rate = matmul_rate()
    least = needed_flops(job, ours["source_tokens"]) / rate
    sides = {"trl": theirs, "eros": ours}
    return {
        "speedup": theirs["seconds"] / ours["seconds"],
        "seconds": {side: step["seconds"] for side, step in sides.items()},
        "peak_gb": {side: step["peak_gb"] for side, step in sides.items()},
        "matmul_share": {side: least / step["seconds"] for side, step in sides.items()},
        "matmul_gflops": rate / 1e9,
    }


def _time_trl_step(job: dict[str, Any], environment: Path) -> Figures:
    python = environment / "bin/python"
    if not (installed := environment / "installed").exists():
        print(f"Installing TRL 0.11.4 in {environment}.", file=sys.stderr)
        venv.create(environment, with_pip=True)
        for packages in ([f"torch=={torch.__version__.partition('+')[0]}"], TRL):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], stdout=sys.stderr, check=True)
        installed.touch()
    script = Path(__file__).with_name("ppo_trl.py")
    done = subprocess.run([python, script], input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        raise ErosError(f"TRL's step failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def needed_flops(job: dict[str, Any], lengths: list[int]) -> float:
    """Count the operations in a step's necessary matmuls: for the policy, the reference and each epoch, unpadded."""
    config = AutoConfig.from_pretrained(job["model"])
    tokens = job["new_tokens"]
    group = job["group"]
    width = config.d_model
    sources = sum(lengths)
    targets = tokens * len(lengths) * group
    layer = sources * (8 * width**2 + 4 * width * config.encoder_ffn_dim) + 4 * width * sum(n * n for n in lengths)
    encoder = config.encoder_layers * layer
    keys = config.decoder_layers * sources * 4 * width**2
    layer = targets * (12 * width**2 + 4 * width * config.decoder_ffn_dim) + 4 * width * tokens * (
        targets + group * sources
    )
    decoder = config.decoder_layers * layer
    logits = 2 * targets * width * config.vocab_size
    if job["freeze_encoder"]:  # No gradient flows into the encoder, or the output layer that shares its embeddings.
        return encoder + 2 * (keys + decoder + logits) + job["epochs"] * (3 * decoder + 2 * keys + 2 * logits)
    return (2 + 3 * job["epochs"]) * (encoder + keys + decoder + logits)
