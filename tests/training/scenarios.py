"""Runs that should end alike on any number of processes. `test_distributed` launches this file, and also imports it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import tiny
import torch
from accelerate import DistributedType, PartialState
from accelerate.state import AcceleratorState
from transformers import TrainerCallback

from eros import (
    CheckerConfig,
    CheckerTrainer,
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
from eros.training import defaults, micro_batches
from eros.training.records import recorded_options
from eros_extraction.batching import batches_by_length

# Nine rows, of which some take several windows and one has no entity.
ROWS = [
    row | {"document": row["document"] + " every day to Gannet." * 15 * (at % 4)} for at, row in enumerate(tiny.pairs())
]
ROWS += [{"id": "bare", "document": "no names here", "summary": "none"}]
VALIDATION = tiny.unseen(ROWS[:7])
EVEN = ROWS[1:]  # `Trainer` would repeat a row to give both processes as many.
PAIRS = [row | {"chosen": row["summary"], "rejected": row["summary"][:-3] + " Gannet"} for row in EVEN]
# Plain SGD, because Adam would blow the rounding in a gradient of 0 up to a full step.
COMMON = {"max_steps": 2, "optim": "sgd", "learning_rate": 0.02, "logging_steps": 1, "eval_steps": 2, "use_cpu": True}
COMMON |= {"load_best_model_at_end": False, "save_steps": 1, "eval_on_start": False}
# The first rank runs a batch at once, and the second a row at a time. So the ranks have unequal numbers of parts.
COMMON |= {"max_tokens_per_batch": 1 if distributed.rank() else 100_000, "dataloader_num_workers": 1}
SPLIT_BY_TRL = {"max_tokens_per_batch": 150}
"""TRL's DPO and GRPO take one size of part for a whole run, which the ranks must agree on."""
SMALL_STEPS = {"per_device_train_batch_size": 1, "num_mini_batches": 1}
ADAM = {"optim": "adamw_torch_fused", "learning_rate": 1e-3, "max_steps": 3, "eval_steps": 3}


def length(completions, **kwargs):
    return [len(text) / 50 for text in completions]


def sft(folders, callbacks=None, model="bart", **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = SFTConfig(extractor=folders["extractor"], relevance_weight=0.3, max_source_length=900, **COMMON | options)
    return SFTTrainer(folders[model], args, EVEN, VALIDATION, callbacks=callbacks)


RESAMPLED = {"num_generations": 3, "max_resample_times": 2, "multi_objective_aggregation": "normalize_then_sum"}


def every_other_document(completions, id, **kwargs):
    return [len(text) * (ord(row[-1]) % 2) for text, row in zip(completions, id, strict=True)]


def ppo(folders, model=None, rewards=(length, "src_p"), callbacks=None, **options):
    settings = {"per_device_train_batch_size": 6 // distributed.world_size(), "num_mini_batches": 4, "temperature": 1.5}
    settings |= {"gradient_accumulation_steps": 2, "target_kl": 0.01, "horizon": 10, "max_source_length": 900}
    settings |= {"num_generations": 1}
    args = PPOConfig(**COMMON | settings | options)
    return PPOTrainer(model or folders["trained"], rewards, args, ROWS, VALIDATION, callbacks=callbacks)


def dpo(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = DPOConfig(temperature=1.5, loss_type=["sigmoid", "sft"], max_source_length=900, **COMMON | options)
    return DPOTrainer(folders["trained"], length, args, PAIRS, VALIDATION)


def mute_ppo(folders, **options):
    model = load_model(folders["trained"])
    model.backbone.pretrained.final_logits_bias[0, model.vocabulary.end_id] = 100
    model.set_head("none", relevance=False)
    return ppo(folders, model, **options)


def eepd(folders, **options):
    options |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = ExtractorConfig(model_name_or_path=folders["encoder"], **COMMON | options)
    return ExtractorTrainer(
        args=args, train_dataset=tiny.labeled(16), eval_dataset=tiny.unseen(tiny.labeled(7, seed=1))
    )


def checker(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    rows = [
        row | {"document": row["document"] + " We keep it." * (at // 2 % 3)} for at, row in enumerate(tiny.judged())
    ]
    args = CheckerConfig(model_name_or_path=folders["nli"], extractor=folders["extractor"], **COMMON | options)
    return CheckerTrainer(args=args, train_dataset=rows, eval_dataset=tiny.unseen(rows[:7]))


def chat_sft(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    rows = [row | {"summary": f"with {row['summary']}"} for row in EVEN]
    return SFTTrainer(folders["chat"], SFTConfig(**COMMON | options), rows, tiny.unseen(rows[:7]))


def chat_dpo(folders, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2 // distributed.world_size()}
    args = DPOConfig(temperature=2.0, use_peft=True, **COMMON | SPLIT_BY_TRL | options)
    return DPOTrainer(folders["chat"], length, args, PAIRS, VALIDATION)


def chat_grpo(folders, rewards=length, **options):
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "temperature": 2.0}
    return PPOTrainer(folders["chat"], rewards, PPOConfig(**COMMON | ADAM | SPLIT_BY_TRL | options), ROWS, VALIDATION)


ALIKE = {
    "sft": (sft, {"max_eval_samples": 5}),
    "sft-lora": (sft, {"use_peft": True, "lora_dropout": 0.0, "activation_checkpointing": True}),
    "ppo": (ppo, {"max_eval_samples": 5}),
    "ppo-groups": (
        ppo,
        {"num_generations": 2, "num_mini_batches": 1, "gradient_accumulation_steps": 1, "freeze_encoder": True},
    ),
    "ppo-lora": (ppo, {"use_peft": True, "freeze_encoder": True, "num_generations": 2}),
    "grpo": (ppo, {"advantage_estimator": "grpo", "num_generations": 4}),
    "dpo": (dpo, {}),
    "t5": (sft, {"model": "t5"}),
    "resampled": (ppo, RESAMPLED | {"rewards": (every_other_document,)}),
    "mute": (mute_ppo, {}),
    "eepd": (eepd, {}),
    "checker": (checker, {}),
    "chat-sft": (chat_sft, {}),
    "chat-dpo": (chat_dpo, {}),
}
UNSHARDED = (
    "grpo",
    "t5",
    "resampled",
    "mute",
    "sft-lora",
    "ppo-lora",
    "dpo",
    "eepd",
    "checker",
    "chat-dpo",
    "chat-rloo",
)
"""To save time, DDP alone runs them."""
RESUMED = {"sft-adam": (sft, ADAM | {"model": "dropout"}), "ppo-adam": (ppo, ADAM | {"bf16": True})}
RESUMED["chat-grpo"] = chat_grpo, {}
RUN_ONCE = {"chat-rloo": (chat_grpo, {"advantage_estimator": "rloo"})}


class SignalOnLastRank(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 1 and distributed.rank() == distributed.world_size() - 1:
            # torchrun signals a rank's whole process group. A data worker ignores a signal from its own parent.
            assert os.getpgrp() == os.getpid()
            subprocess.run(["sh", "-c", f"kill -TERM -{os.getpid()}"], start_new_session=True, check=True)
            time.sleep(0.5)


def fails_on_last_rank(completions, trainer_state, **kwargs):
    return [1 / (trainer_state.global_step < 1 or distributed.rank() < distributed.world_size() - 1)] * len(completions)


def pretend_gpus():
    """Accelerate turns FSDP and DeepSpeed on only for GPUs. Both libraries run on a CPU too."""
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    distributed.fall_back_to_cpus = lambda: None
    PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_GPU)
    partial_state, state = PartialState.__init__, AcceleratorState.__init__
    PartialState.__init__ = lambda self, cpu=False, **options: partial_state(self, False, **options)
    AcceleratorState.__init__ = lambda self, *given, cpu=False, **options: state(self, *given, **options)
    torch.cuda.set_device = lambda device: None
    if "ACCELERATE_USE_DEEPSPEED" in os.environ:
        os.environ["LOCAL_SIZE"] = "0"
        import deepspeed

        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would take minutes to compile.


def counted_parts():
    """A list that gains the number of this rank's own parts in each batch."""
    counts = []
    micro_batches.batches_by_length = lambda *given, **options: (
        counts.append(len(parts := batches_by_length(*given, **options))) or parts
    )
    return counts


def default_recipes(folders):
    """What each stage resolves for 40 rows and a model that counts as wide."""
    recipes = {}
    with mock.patch.object(defaults, "MIN_WIDTH", 32):
        common = {"output_dir": Path(folders["trained"]).with_name("unused"), "use_cpu": True}
        trainers = {
            "sft": SFTTrainer(folders["trained"], SFTConfig(**common), tiny.pairs(40)),
            "ppo": PPOTrainer(folders["trained"], "rouge_l", PPOConfig(**common), tiny.pairs(40)),
        }
    for name, trainer in trainers.items():
        options = recorded_options(trainer.args)
        rows = options.pop("per_device_train_batch_size") * distributed.world_size()
        recipes[name] = options | {"rows_per_step": rows, "mixed_precision": trainer.args.mixed_precision}
    return recipes


def slow_upload():
    """Returns what the first rank's work gave, and how often the ranks heard from each other meanwhile."""
    with mock.patch.object(distributed, "gather_object", wraps=distributed.gather_object) as gather:
        return distributed.on_main_process(lambda: wait_for_calls(gather, 3)), gather.call_count


def wait_for_calls(gather, count):
    while gather.call_count < count:
        time.sleep(0.1)
    return "uploaded"


def main(folders, out):
    tiny.speed_up()
    if sharded := "ACCELERATE_USE_FSDP" in os.environ or "ACCELERATE_USE_DEEPSPEED" in os.environ:
        pretend_gpus()
    parts = {}
    for name, (build, options) in (ALIKE | RESUMED | RUN_ONCE).items():
        if not sharded or name not in UNSHARDED:
            trainer = build(folders, output_dir=out / name, **options)
            passes = counted_parts()
            trainer.train()
            assert trainer.is_sharded == sharded
            parts[name] = passes
            if name == "ppo":
                with trainer.gatherer.gathered() as policy:
                    assert not policy.model.backbone.sharded and trainer.model.backbone.sharded == sharded
    for name, (build, options) in RESUMED.items():
        build(folders, output_dir=out / f"{name}-resumed", **options).train(out / name / "checkpoint-2")
    failing = {
        "signal": lambda: sft(folders, [SignalOnLastRank()], output_dir=out / "signal"),
        "ppo-signal": lambda: ppo(
            folders, callbacks=[SignalOnLastRank()], output_dir=out / "ppo-signal", **SMALL_STEPS
        ),
        "reward": lambda: ppo(folders, rewards=fails_on_last_rank, output_dir=out / "reward"),
        "chat": lambda: chat_grpo(folders, fails_on_last_rank, output_dir=out / "chat-reward"),
    }
    endings = {}
    for name, build in failing.items():
        try:
            endings[name] = build().train().global_step
        except (ErosError, SystemExit) as error:
            endings[name] = str(error)
    endings |= {"parts": parts, "upload": slow_upload(), "recipes": default_recipes(folders)}
    (out / f"endings-{distributed.rank()}.json").write_text(json.dumps(endings))
    distributed.disconnect()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
