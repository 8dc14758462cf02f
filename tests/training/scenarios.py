"""Runs that should end alike on any number of processes. `test_distributed` launches this file, and also imports it."""

import json
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import tiny
from transformers import TrainerCallback

from eros import (
    DPOConfig,
    DPOTrainer,
    ErosError,
    ExtractorConfig,
    ExtractorTrainer,
    PPOConfig,
    PPOTrainer,
    SFTConfig,
    SFTTrainer,
    distributed,
)
from eros.model.loader import load_model
from eros.training.launcher import sharding

# Nine rows, of which some take several windows and one has no entity.
ROWS = [
    row | {"document": row["document"] + " every day to Gannet." * 15 * (at % 4)} for at, row in enumerate(tiny.pairs())
]
ROWS += [{"id": "bare", "document": "no names here", "summary": "none"}]
# Plain SGD, because Adam would blow the rounding in a gradient of 0 up to a full step.
COMMON = {"max_steps": 4, "optim": "sgd", "learning_rate": 0.02, "logging_steps": 1, "eval_steps": 2, "use_cpu": True}
COMMON |= {"load_best_model_at_end": False, "save_steps": 1}
ADAM = {"optim": "adamw_torch_fused", "learning_rate": 1e-3}


def length(completions, **kwargs):
    return [len(text) / 50 for text in completions]


def sft(folders, callbacks=None, model="dropout", **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4 // distributed.world_size()}
    args = SFTConfig(extractor=folders["extractor"], relevance_weight=0.3, max_source_length=900, **COMMON | options)
    return SFTTrainer(folders[model], args, ROWS, ROWS[:7], callbacks=callbacks)


RESAMPLED = {"num_generations": 3, "max_resample_times": 2, "multi_objective_aggregation": "normalize_then_sum"}


def every_other_document(completions, id, **kwargs):
    return [len(text) * (ord(row[-1]) % 2) for text, row in zip(completions, id, strict=True)]


def ppo(folders, model=None, rewards=(length, "src_p"), **options):
    settings = {"per_device_train_batch_size": 6 // distributed.world_size(), "num_mini_batches": 4, "temperature": 1.5}
    settings |= {"gradient_accumulation_steps": 2, "target_kl": 0.01, "horizon": 10, "max_source_length": 900}
    settings |= {"num_generations": 1}
    return PPOTrainer(model or folders["trained"], rewards, PPOConfig(**COMMON | settings | options), ROWS, ROWS[:7])


def dpo(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = DPOConfig(temperature=1.5, loss_type=["sigmoid", "sft"], max_source_length=900, **COMMON | options)
    return DPOTrainer(folders["trained"], length, args, ROWS, ROWS[:7])


def mute_ppo(folders, **options):
    model = load_model(folders["trained"])
    model.backbone.pretrained.final_logits_bias[0, model.vocabulary.end_id] = 100
    model.set_head("none", relevance=False)
    return ppo(folders, model, max_steps=2, **options)


def eepd(folders, **options):
    options |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = ExtractorConfig(model_name_or_path=folders["encoder"], **COMMON | options)
    return ExtractorTrainer(args=args, train_dataset=tiny.labeled(19), eval_dataset=tiny.labeled(7, seed=1))


ALIKE = {
    "sft": (sft, {}),
    "sft-lora": (sft, {"use_peft": True, "activation_checkpointing": True}),
    "ppo": (ppo, {}),
    "ppo-lora": (ppo, {"use_peft": True, "freeze_encoder": True, "num_generations": 2}),
    "grpo": (ppo, {"advantage_estimator": "grpo", "num_generations": 4, "max_steps": 2}),
    "dpo": (dpo, {"max_steps": 3}),
    "t5": (sft, {"model": "t5", "max_steps": 3}),
    "resampled": (ppo, RESAMPLED | {"rewards": (every_other_document,)}),
    "mute": (mute_ppo, {}),
    "eepd": (eepd, {}),
}
UNSHARDED = ("grpo", "t5", "resampled")
"""They ask nothing of an engine that the others do not, so DDP alone runs them."""
RESUMED = {"sft-adam": (sft, ADAM), "ppo-adam": (ppo, ADAM | {"bf16": True})}


def chat_sft(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    rows = [row | {"summary": f"with {row['summary']}"} for row in ROWS]
    return SFTTrainer(folders["chat"], SFTConfig(**COMMON | options), rows, rows[:7])


def chat_dpo(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = DPOConfig(temperature=2.0, use_peft=True, **COMMON | options)
    return DPOTrainer(folders["chat"], length, args, ROWS, ROWS[:7])


def chat_grpo(folders, rewards=length, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "temperature": 2.0}
    return PPOTrainer(folders["chat"], rewards, PPOConfig(**COMMON | ADAM | options), ROWS, ROWS[:7])


CHAT_ALIKE = {"chat-sft": chat_sft, "chat-dpo": chat_dpo}


class SignalOnLastRank(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 1 and distributed.rank() == distributed.world_size() - 1:
            os.kill(os.getpid(), signal.SIGTERM)


def fails_on_last_rank(completions, trainer_state, **kwargs):
    return [1 / (trainer_state.global_step < 1 or distributed.rank() < distributed.world_size() - 1)] * len(completions)


def main(folders, out):
    tiny.speed_up()
    if find_spec("deepspeed"):
        import deepspeed

        # Or it spends minutes compiling a transport that ZeROEngine switches off.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    for name, (build, options) in (ALIKE | RESUMED).items():
        if not sharding() or name not in UNSHARDED:
            build(folders, output_dir=out / name, **options).train()
    for name, (build, options) in RESUMED.items():
        build(folders, output_dir=out / f"{name}-resumed", **options).train(out / name / "checkpoint-2")
    failing = {
        "signal": lambda: sft(folders, [SignalOnLastRank()], output_dir=out / "signal"),
        "reward": lambda: ppo(folders, rewards=fails_on_last_rank, output_dir=out / "reward"),
        "fp16": lambda: ppo(folders, output_dir=out / "fp16", fp16=True, max_steps=2),
    }
    failing["chat"] = lambda: chat_grpo(folders, fails_on_last_rank, output_dir=out / "chat-reward")
    if not sharding():
        for name, build in (CHAT_ALIKE | {"chat-grpo": chat_grpo}).items():
            build(folders, output_dir=out / name).train()
        chat_grpo(folders, output_dir=out / "chat-resumed").train(out / "chat-grpo/checkpoint-2")
    endings = {}
    for name, build in failing.items():
        try:
            endings[name] = build().train().global_step
        except (ErosError, SystemExit) as error:
            endings[name] = str(error)
    (out / f"endings-{distributed.rank()}.json").write_text(json.dumps(endings))
    distributed.disconnect()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
