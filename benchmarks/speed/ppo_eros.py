"""Time eros's side of `ppo.py`."""

import resource
import tempfile
import time
from typing import Any

from transformers import TrainerCallback

from benchmarks.speed.timing import Figures
from eros import PPOConfig, PPOTrainer
from eros.model.loader import load_model
from eros_rewards.rouge import rouge


class Stopwatch(TrainerCallback):
    samples = 0  # The summaries of the latest step, as the reward counts them.

    def on_step_begin(self, *arguments: Any, model: Any, **more: Any) -> None:
        if model.backbone.state_cache:
            model.backbone.state_cache.clear()
        self.samples = 0
        self.began = time.perf_counter()

    def on_step_end(self, *arguments: Any, **more: Any) -> None:
        self.seconds = time.perf_counter() - self.began
        self.peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def time_step(job: dict[str, Any]) -> Figures:
    """Take two steps, and return the time of the second, with the counts that show how much work it did."""
    model = load_model(job["model"])
    model.backbone.pretrained.final_logits_bias[0, model.vocabulary.end_id] = -1e4
    rows = job["rows"]
    watch = Stopwatch()

    def counted_rouge_l(completions: list[str], references: list[str], **kwargs: Any) -> list[float]:
        watch.samples += len(completions)
        return [rouge("rougeL", *pair) for pair in zip(completions, references, strict=True)]

    with tempfile.TemporaryDirectory() as folder:
        args = PPOConfig(
            output_dir=folder,
            max_steps=2,
            per_device_train_batch_size=len(rows),
            num_generations=job["group"],
            num_ppo_epochs=job["epochs"],
            num_mini_batches=len(rows) // job["minibatch"],
            learning_rate=job["learning_rate"],
            max_source_length=job["source_tokens"],
            max_target_length=job["new_tokens"],
            temperature=1.0,
            freeze_encoder=job["freeze_encoder"],
            bf16=False,
            save_strategy="no",
            use_cpu=True,
        )
        trainer = PPOTrainer(model, [counted_rouge_l], args, rows, callbacks=[watch])
        trainer.train()
    trained = [weights for group in trainer.optimizer.param_groups for weights in group["params"]]
    return {
        "seconds": watch.seconds,
        "peak_gb": watch.peak / 1e6,
        "source_tokens": [len(row.source.ids) for row in trainer.train_dataset],
        "actions": round(trainer.state.log_history[0]["completions/mean_length"] * watch.samples),
        "trained_weights": sum(weights.numel() for weights in trained),
    }
