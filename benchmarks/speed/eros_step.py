"""Our side of `ppo_speed.py`: reads the job on standard input, and prints what its second step took."""

import json
import os
import resource
import sys
import tempfile
import time
from typing import Any

import torch
from transformers import TrainerCallback

from eros import PPOConfig, PPOTrainer
from eros.matmul import choose_matmul_backend
from eros.model.loader import load_model
from eros.process import as_command


class Stopwatch(TrainerCallback):
    def on_step_begin(self, *arguments: Any, model: Any, **more: Any) -> None:
        if model.backbone.state_cache:
            model.backbone.state_cache.clear()
        self.began = time.perf_counter()

    def on_step_end(self, *arguments: Any, **more: Any) -> None:
        self.seconds = time.perf_counter() - self.began
        self.peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(job: dict[str, Any], folder: str) -> None:
    torch.set_num_threads(job["threads"])
    choose_matmul_backend()
    model = load_model(job["model"])
    watch = Stopwatch()
    rows = job["rows"]
    model.backbone.pretrained.final_logits_bias[0, model.vocabulary.end_id] = -1e4
    args = PPOConfig(
        output_dir=f"{folder}/run",
        max_steps=2,
        per_device_train_batch_size=len(rows),
        num_generations=job["group"],
        num_ppo_epochs=job["epochs"],
        num_mini_batches=len(rows) // job["minibatch"],
        learning_rate=job["learning_rate"],
        max_source_length=job["source_tokens"],
        max_target_length=job["new_tokens"],
        temperature=1.0,
        freeze_encoder=job["case"] == "frozen_encoder",
        use_peft=job["case"] == "lora",
        bf16=job["case"] == "bf16",
        save_strategy="no",
        use_cpu=True,
    )
    trainer = PPOTrainer(model, ["rouge_l"], args, rows, callbacks=[watch])
    trainer.train()
    result = {
        "seconds": watch.seconds,
        "peak_gb": watch.peak / 1e6,
        "source_tokens": [len(row.source.ids) for row in trainer.train_dataset],
        "actions": round(trainer.state.log_history[0]["completions/mean_length"] * len(trainer.monitor.unwritten)),
        "trained_weights": sum(w.numel() for group in trainer.optimizer.param_groups for w in group["params"]),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    with as_command(), tempfile.TemporaryDirectory() as os.environ["EROS_CACHE"]:
        main(json.load(sys.stdin), os.environ["EROS_CACHE"])
