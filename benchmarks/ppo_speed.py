"""One PPO step of eros beside one of TRL 0.11.4, the last release that has PPO for encoder-decoders.

    python benchmarks/ppo_speed.py --data xsum/train.jsonl --json

Both get the same model, rows, lengths, reward, epochs, minibatch, threads and trained weights, in fp32. Each row gets
one summary, or in the `groups` cases four, which is PPO's default. All have the full length, since the end token is
suppressed. A step is sampling, rewarding and updating, with no
encoder states kept from before. The two take turns, each in a new process, whose second step is timed. The fastest turn
counts.
"""

import argparse
import json
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from eros.data.columns import Columns
from eros.data.entity_cache import cache_folder
from eros.data.examples import examples_of
from eros.data.tables import read_table
from eros.matmul import choose_matmul_backend
from eros.process import as_command
from eros.terminal import log
from eros_extraction.errors import ErosError

SIDES = Path(__file__).with_name("speed")
TRL = ["trl==0.11.4", "transformers==4.45.2", "accelerate==1.0.1", "peft==0.13.2", "rich", "rouge-score"]
SETTINGS = {"source_tokens": 512, "new_tokens": 48, "epochs": 4, "minibatch": 4, "learning_rate": 1e-5}
COMPARED = ("full", "frozen_encoder", "groups_full", "groups_frozen_encoder")
GROUP = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a table of documents and summaries")
    parser.add_argument("--model", default="facebook/bart-base")
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--cases", nargs="+", choices=[*COMPARED, "lora", "bf16"], default=[*COMPARED, "lora"])
    parser.add_argument("--turns", type=int, default=1)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--environment", type=Path, default=cache_folder() / "trl-0.11.4", help="made if missing")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    examples = examples_of(read_table(args.data, Columns()), Columns(), need=["summary"])[: args.rows]
    if not examples or len(examples) % SETTINGS["minibatch"]:
        raise ErosError(f"{args.data}: {len(examples)} rows make no whole minibatches. Give a multiple of 4 as --rows.")
    job = SETTINGS | {"model": args.model, "threads": args.threads}
    job["rows"] = [{"document": example.document, "summary": example.summary} for example in examples]
    pythons = {"eros": Path(sys.executable), "trl": trl_python(args.environment)}
    runs = dict[str, list[Any]]()
    for _ in range(args.turns):
        for case in args.cases:
            for side in ("trl", "eros") if case in COMPARED else ("eros",):
                own = {"case": case.removeprefix("groups_"), "group": GROUP if case.startswith("groups") else 1}
                runs.setdefault(f"{side}_{case}", []).append(run(pythons[side], side, job | own))
                log.info(f"{side}, {case}: {runs[f'{side}_{case}'][-1]['seconds']:.1f} s")
    results = figures({name: min(turns, key=lambda turn: turn["seconds"]) for name, turns in runs.items()}, job)
    print(json.dumps(results, indent=None if args.json else 2))


def trl_python(folder: Path) -> Path:
    python = folder / "bin/python"
    done = folder / "installed"
    if not done.exists():
        log.info(f"Installing TRL 0.11.4 in {folder}.")
        venv.create(folder, with_pip=True)
        for packages in ([f"torch=={torch.__version__.partition('+')[0]}"], TRL):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], stdout=sys.stderr, check=True)
        done.touch()
    return python


def run(python: Path, side: str, job: dict[str, Any]) -> dict[str, Any]:
    done = subprocess.run([python, SIDES / f"{side}_step.py"], input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        raise ErosError(f"the step of {side} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def figures(best: dict[str, dict[str, Any]], job: dict[str, Any]) -> dict[str, Any]:
    results = dict[str, Any]()
    rate = matmul_rate(job["threads"])
    for case in (case for case in COMPARED if f"trl_{case}" in best):
        ours = best[f"eros_{case}"]
        theirs = best[f"trl_{case}"]
        if differing := [
            name for name in ("source_tokens", "actions", "trained_weights") if ours[name] != theirs[name]
        ]:
            raise ErosError(f"the two did not do the same work: {differing[0]} differs in {ours} and {theirs}.")
        results[f"speedup_{case}"] = theirs["seconds"] / ours["seconds"]
        needed = needed_flops(job, ours["source_tokens"], "frozen" in case, GROUP if "groups" in case else 1)
        for side in (ours, theirs):
            side["matmul_share"] = needed / side["seconds"] / rate
    for name, figure in (("seconds", "seconds"), ("peak_memory_gb", "peak_gb"), ("matmul_share", "matmul_share")):
        results[name] = {run: turn[figure] for run, turn in best.items() if figure in turn}
    return results | {"matmul_gflops": rate / 1e9, "threads": job["threads"], "rows": len(job["rows"])}


def matmul_rate(threads: int) -> float:
    """The most floating-point operations a second that one large matmul reaches."""
    torch.set_num_threads(threads)
    choose_matmul_backend()
    left, right, out = torch.randn(3, 2048, 2048)
    times = []
    for _ in range(10):
        began = time.perf_counter()
        torch.mm(left, right, out=out)
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times)


def needed_flops(job: dict[str, Any], lengths: list[int], frozen: bool, group: int) -> float:
    """Of the matmuls that a step cannot do without: on real tokens, for the policy, the reference and each epoch."""
    config = AutoConfig.from_pretrained(job["model"])
    tokens = job["new_tokens"]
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
    if frozen:  # Nothing flows back into the encoder, and the output layer shares its embeddings.
        return encoder + 2 * (keys + decoder + logits) + job["epochs"] * (3 * decoder + 2 * keys + 2 * logits)
    return (2 + 3 * job["epochs"]) * (encoder + keys + decoder + logits)


if __name__ == "__main__":
    with as_command():
        main()
