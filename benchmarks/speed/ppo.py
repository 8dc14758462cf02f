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

from benchmarks.speed.flops import bart_flops, side_by_side
from benchmarks.speed.ppo_eros import time_step
from benchmarks.speed.timing import DEFAULT_MODEL, Figures, first_examples
from eros import ErosError

ROWS = 4
TRL = ["trl==0.11.4", "transformers==4.45.2", "accelerate==1.0.1", "peft==0.13.2", "rich", "rouge-score"]
SETTINGS = {"source_tokens": 512, "new_tokens": 48, "epochs": 4, "minibatch": 4, "learning_rate": 1e-5}


def measure(file: Path, name: str = DEFAULT_MODEL, *, group: int, freeze_encoder: bool, environment: Path) -> Figures:
    """`group` is the number of summaries sampled for each document, and `environment` the folder for TRL."""
    job: dict[str, Any] = {**SETTINGS, "model": name, "group": group, "freeze_encoder": freeze_encoder}
    job["threads"] = torch.get_num_threads()
    job["rows"] = [{"document": row.document, "summary": row.summary} for row in first_examples(file, ROWS)]
    theirs = _time_trl_step(job, environment)
    ours = time_step(job)
    for work in ("source_tokens", "actions", "trained_weights"):
        if ours[work] != theirs[work]:
            raise ErosError(f"the two did not do the same work: {work} differs in {ours} and {theirs}.")
    figures = side_by_side(theirs["seconds"], ours["seconds"], needed_flops(job, ours["source_tokens"]))
    return figures | {"peak_gb": {"other": theirs["peak_gb"], "eros": ours["peak_gb"]}}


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
    passes = [bart_flops(config, length, job["new_tokens"], job["group"]) for length in lengths]
    encoder, keys, decoder, logits = map(sum, zip(*passes, strict=True))
    if job["freeze_encoder"]:  # No gradient flows into the encoder, or the output layer that shares its embeddings.
        return encoder + 2 * (keys + decoder + logits) + job["epochs"] * (3 * decoder + 2 * keys + 2 * logits)
    return (2 + 3 * job["epochs"]) * (encoder + keys + decoder + logits)
