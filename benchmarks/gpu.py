"""Run the checks that need a GPU, on a random model of bart-large's shape, with no network.

    python benchmarks/gpu.py

The script prints a line of JSON for each check, and exits non-zero if one fails. `--tiny` runs the same checks on a
small model, even on a CPU. That tests this script, and nothing about a GPU.
"""

import argparse
import gc
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import spacy
import torch
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    BartTokenizer,
    DebertaV2Config,
    DebertaV2ForSequenceClassification,
    LlamaConfig,
    LlamaForCausalLM,
    TrainerCallback,
)

from eros import CheckerConfig, CheckerTrainer, DPOConfig, DPOTrainer, PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.data.batches import PAD, SourceBatch
from eros.data.tables import write_table
from eros.generation.sampler import StaticSteps, sample_rollouts
from eros.process import as_command, quiet_libraries

ROOT = Path(__file__).resolve().parents[1]
STEPS = 6
BATCH = 8
BF16_LOG_RATIO = 0.2
"""Rounding alone must not take an action out of PPO's clipping range."""
_DEBERTA_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_SMALL_LLAMA = {"hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9, "intermediate_size": 1536}
_CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
Check = dict[str, Any]


class Meter(TrainerCallback):
    """Record the seconds of each step, and the peak of the GPU's memory."""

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
    """Write the rows, a tagger of capitalized words, and the models."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(400)]
    rows = []
    for _ in range(BATCH * STEPS):  # No batch comes twice, so a cost for each new shape shows.
        text = [
            rng.choice(words[:300]) if at % 12 else rng.choice(words[300:]).title()
            for at in range(rng.randint(30, 60 if tiny else 900))
        ]
        rows.append({"document": " ".join(text), "summary": " ".join(text[: rng.randint(10, 25)]) + "."})
    write_table(folder / "rows.jsonl", ["document", "summary"], rows)
    labeled = [
        {"document": row["document"], "prediction": rows[at - at % 2]["summary"], "faithful": at % 2 == 0}
        for at, row in enumerate(rows)
    ]
    write_table(folder / "labeled.jsonl", list(labeled[0]), labeled)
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
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2} if tiny else _DEBERTA_BASE
    labels = {"id2label": dict(enumerate(["entailment", "neutral", "contradiction"])), "vocab_size": 3000}
    DebertaV2ForSequenceClassification(DebertaV2Config(**shape, **labels)).save_pretrained(folder / "nli")
    BartTokenizer.from_pretrained(folder / "start", model_max_length=512).save_pretrained(folder / "nli")
    shape = shape | {"intermediate_size": 64} if tiny else _SMALL_LLAMA
    LlamaForCausalLM(LlamaConfig(**shape, vocab_size=3000, bos_token_id=0)).save_pretrained(folder / "chat")
    BartTokenizer.from_pretrained(folder / "start", chat_template=_CHAT_TEMPLATE).save_pretrained(folder / "chat")


def options(folder: Path, name: str, start: str, **more: Any) -> dict[str, Any]:
    if start not in ("start", "chat", "nli"):  # The default rewards would download a checker.
        more = {"rewards": ["rouge_l", "conciseness", "entity", "src_p"]} | more
    if not name.startswith("checker"):
        more = {"checker": "none", "validation_split_percentage": 0} | more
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
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if row["step"]]


def distance(one: Path, other: Path) -> float:
    first, second = (load_file(folder / "model.safetensors") for folder in (one, other))
    return sum(float((first[name] - second[name]).square().sum()) for name in first) ** 0.5


class WatchedPPO(PPOTrainer):
    """Record the largest |log ratio| before a step's first update, when each action must score as it did when sampled.

    The logged mean ratio cannot show this, since it is 1 regardless.
    """

    largest = 0.0
    _looked_at = -1

    def compute_loss(self, model: Any, inputs: dict[str, Any], *more: Any, **options: Any) -> Any:
        if self._looked_at < self.state.global_step:
            self._looked_at = self.state.global_step
            old = inputs["trajectory"]
            log_probs = model(inputs["sources"], old.actions, inputs["documents"])[0].detach()
            self.largest = max(self.largest, float((log_probs - old.log_probs).abs().nan_to_num(99).max()))
        return super().compute_loss(model, inputs, *more, **options)

    def ratio_check(self, tolerance: float) -> Check:
        return {"passed": self.largest <= tolerance, "largest_log_ratio": self.largest}


def rollout_speed(trainer: PPOTrainer) -> Check:
    """Measure each sampler's tokens a second. The first batch compiles, and is not counted."""
    model = trainer.model
    group = trainer.args.num_generations
    length = trainer.model.max_target_length
    plain: dict[str, Any] = {"do_sample": True, "top_k": 0, "num_return_sequences": group, "min_new_tokens": length}

    def ours(sources: Any, about: torch.Tensor, static: StaticSteps | None = None) -> int:
        actions = sample_rollouts(model, sources, about, torch.rand(len(about), length), 1.0, None, static)[0]
        return int((actions != PAD).sum())

    def theirs(sources: Any, about: torch.Tensor, **more: Any) -> int:
        inputs = {"input_ids": sources.ids.clamp(min=0), "attention_mask": sources.ids != PAD}
        return model.backbone.pretrained.generate(**inputs, **plain, **more)[:, 1:].numel()

    figures: Check = {}
    writers: dict[str, Any] = {
        "eros": ours,
        "eros_static": partial(ours, static=StaticSteps(model)),
        "generate": theirs,
        "static": partial(theirs, cache_implementation="static"),
    }
    for name, write in writers.items():
        tokens = []
        seconds = []
        for start in range(0, 3 * BATCH, BATCH):
            about = torch.arange(BATCH * group, device=model.device) // group
            sources = SourceBatch.of([row.source for row in trainer.train_dataset[start : start + BATCH]])
            began = time.perf_counter()
            with torch.autocast(model.device.type, torch.bfloat16):
                tokens.append(write(sources.to(model.device), about))
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - began)
        figures[f"{name}_tokens_per_second"] = sum(tokens[1:]) / sum(seconds[1:])
    return figures


def static_check(folder: Path) -> Check:
    """Train with a static cache. On a GPU, a graph is compiled for each size of sources and of entities."""
    torch.compiler.reset()
    args = PPOConfig(**options(folder, "static", "sft", cache_implementation="static"))
    (ppo := WatchedPPO(args=args, callbacks=[meter := Meter()])).train()
    check = ppo.ratio_check(BF16_LOG_RATIO) | meter.figures("documents")
    return check | {"graphs": len(ppo.sampler.static.inputs.shapes) if ppo.sampler.static else 0}


def sft_check(folder: Path, name: str, start: str, lora: bool) -> Check:
    sft = SFTTrainer(args=SFTConfig(**options(folder, name, start, use_peft=lora)), callbacks=[meter := Meter()])
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()[:BATCH]]
    first = sft.evaluate(rows)["eval_loss"]
    sft.train()
    last = sft.evaluate(rows)["eval_loss"]
    return {"passed": last < first, "loss": [first, last], **meter.figures("rows")}


def grpo_check(folder: Path) -> Check:
    args = PPOConfig(**options(folder, "chat-grpo", "chat-sft", use_peft=True))
    PPOTrainer(args=args, callbacks=[meter := Meter()]).train()
    moved = distance(folder / "chat-grpo", folder / "chat-sft")
    return {"passed": 0 < moved < math.inf, "moved": moved, **meter.figures("documents")}


def sharded_check(folder: Path, config: str) -> Check:
    """Take two steps of PPO on one rank. At the first step the policy equals the reference, so the KL must be 0."""
    if config.startswith("deepspeed") and not find_spec("deepspeed"):
        return {"skipped": "deepspeed is not installed"}
    file = folder / f"{config}.yaml"
    file.write_text(json.dumps(options(folder, config, "sft", save_strategy="steps", max_steps=2)))
    launcher = ["-m", "accelerate.commands.launch", "--config_file", str(ROOT / "accelerate_configs" / file.name)]
    recipe = ["--num_processes", "1", str(ROOT / "recipes/ppo.py"), "--config", str(file)]
    if status := subprocess.run([sys.executable, *launcher, *recipe]).returncode:
        return {"passed": False, "status": status}
    moved = distance(folder / config, folder / "sft")
    kl = logged(folder / config, "objective/kl")[0]
    shutil.rmtree(folder / config)
    return {"passed": abs(kl) < BF16_LOG_RATIO and moved > 0, "first_kl": kl, "moved": moved}


def checks(folder: Path) -> Iterator[tuple[str, Check]]:
    for suffix, lora in (("", False), ("-lora", True)):
        yield f"sft{suffix} in bf16", sft_check(folder, f"sft{suffix}", "start", lora)
        second = options(folder, f"ppo{suffix}", f"sft{suffix}", use_peft=lora)
        (ppo := WatchedPPO(args=PPOConfig(**second), callbacks=[meter := Meter()])).train()
        yield f"ppo{suffix} in bf16", ppo.ratio_check(BF16_LOG_RATIO) | meter.figures("documents")
        if not lora:
            yield "rollouts in bf16", rollout_speed(ppo)
            yield "ppo with a static cache in bf16", static_check(folder)
        del ppo
        second |= {"output_dir": str(folder / f"dpo{suffix}"), "rewards": ["rouge_l"]}
        DPOTrainer(args=DPOConfig(**second), callbacks=[meter := Meter()]).train()
        margin, *later = logged(folder / f"dpo{suffix}", "rewards/margins")  # The policy starts as the reference.
        yield (
            f"dpo{suffix} in bf16",
            {"passed": abs(margin) < 0.05 and any(later), "first_margin": margin, **meter.figures("pairs")},
        )

    yield "a chat model's sft with LoRA in bf16", sft_check(folder, "chat-sft", "chat", True)
    yield "a chat model's grpo with LoRA in bf16", grpo_check(folder)

    given = options(folder, "checker", "nli", train_file=str(folder / "labeled.jsonl"))
    del given["max_target_length"]
    CheckerTrainer(args=CheckerConfig(**given), callbacks=[meter := Meter()]).train()
    moved = distance(folder / "checker", folder / "nli")
    yield "checker in bf16", {"passed": 0 < moved < math.inf, "moved": moved, **meter.figures("rows")}

    saving = {"bf16": False, "max_steps": 3, "save_strategy": "steps", "save_steps": 2, "full_determinism": True}
    (ppo := WatchedPPO(args=PPOConfig(**options(folder, "unbroken", "sft", **saving)))).train()
    yield "ratio in fp32", ppo.ratio_check(1e-3)
    del ppo
    PPOTrainer(args=PPOConfig(**options(folder, "resumed", "sft", **saving))).train(folder / "unbroken/checkpoint-2")
    apart, moved = (distance(folder / "unbroken", folder / name) for name in ("resumed", "unbroken/checkpoint-2"))
    yield "resume", {"passed": apart == 0 < moved, "apart": apart, "last_step_moved": moved}
    for name in ("unbroken", "resumed"):
        shutil.rmtree(folder / name)

    for config in ("fsdp", "deepspeed_zero2", "deepspeed_zero3"):
        yield f"{config} on one rank", sharded_check(folder, config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    tiny = parser.parse_args().tiny
    if not torch.cuda.is_available() and not tiny:
        sys.exit("There is no GPU. Run it on a machine with one, or try the script with --tiny.")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":16:8")  # For full_determinism, before cuBLAS starts.
    quiet_libraries()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    passed = []
    with tempfile.TemporaryDirectory() as os.environ["EROS_CACHE"]:
        set_up(folder := Path(os.environ["EROS_CACHE"]), tiny)
        for name, check in checks(folder):
            print(json.dumps({"check": name, "device": device, **check}), flush=True)
            passed.append(check.get("passed", True))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    with as_command():
        main()
