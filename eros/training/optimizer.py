"""Builds, saves and resumes the optimizer. The heads start from nothing, so they have a learning rate of their own."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME

from eros import distributed
from eros.terminal import log
from eros.training.checkpoints import explaining_failures, load_part
from eros.training.config import RunConfig
from eros.training.shards import full_optimizer_state, load_optimizer_state
from eros_extraction.errors import ErosError
from eros_extraction.pretrained import pretrained_in


def build_optimizer(
    model: nn.Module, decayed: Collection[str], args: RunConfig, kind: type[Optimizer], options: dict[str, Any]
) -> Optimizer:
    """The backbone's groups come first, so their learning rate is the one logged. Checkpoints depend on the order."""
    backbone = set(pretrained_in(model).parameters())
    weights_by_kind = defaultdict(list)
    for name, weights in model.named_parameters():
        if weights.requires_grad:
            weights_by_kind[weights not in backbone, name in decayed].append(weights)
    groups = []
    for (is_head, decays), members in sorted(weights_by_kind.items()):
        group = {"params": members, "lr": args.head_learning_rate if is_head else options.get("lr", args.learning_rate)}
        if "weight_decay" not in options:
            group["weight_decay"] = args.weight_decay if decays else 0.0
        groups.append(group)
    return kind(groups, **options)


def complete_optimizer(optimizer: Optimizer, model: nn.Module) -> None:
    """Add to the first group of a user's optimizer the heads and adapters that the trainer has made since."""
    held = {weights for group in optimizer.param_groups for weights in group["params"]}
    if not held <= set(model.parameters()):
        raise ErosError(
            "optimizers: the optimizer holds weights that are not this trainer's. Pass the loaded model that it was "
            "built on as `model`, or override create_optimizer."
        )
    backbone = set(pretrained_in(model).parameters())
    added = (weights for name, weights in model.named_parameters() if weights not in backbone or "lora_" in name)
    if missing := [weights for weights in added if weights.requires_grad and weights not in held]:
        optimizer.param_groups[0]["params"] += missing
        log.warning(f"the optimizer lacks {len(missing)} tensors of the heads or adapters. They join its first group.")


def save_optimizer(
    folder: Path, args: RunConfig, optimizer: Any, scheduler: Any, accelerator: Accelerator, engine: Any
) -> None:
    """Write what a resumed run needs beside the weights. `engine` is DeepSpeed's, which saves its own optimizer."""
    if args.save_only_model:
        return
    parts = {SCHEDULER_NAME: scheduler.state_dict()}
    if accelerator.scaler:
        parts[SCALER_NAME] = accelerator.scaler.state_dict()
    if engine:
        engine.save_checkpoint(str(folder), exclude_frozen_parameters=True)
    else:
        parts[OPTIMIZER_NAME] = full_optimizer_state(optimizer, accelerator.device)
    with explaining_failures(folder):
        for name, part in parts.items() if distributed.is_main_process() else ():
            torch.save(part, folder / name)


def resume_optimizer(optimizer: Optimizer, scheduler: Any, checkpoint: Path, with_state: bool) -> None:
    """Load the schedule's position and, `with_state`, the optimizer's moments. The run keeps its own settings."""
    settings: list[dict[str, Any]] = [
        {name: group[name] for name in ("weight_decay", "betas", "eps", "initial_lr") if name in group}
        for group in optimizer.param_groups
    ]
    load_part(checkpoint, SCHEDULER_NAME, scheduler.load_state_dict)
    if with_state:
        load_part(checkpoint, OPTIMIZER_NAME, partial(load_optimizer_state, optimizer))
    for group, own in zip(optimizer.param_groups, settings, strict=True):
        if group.get("initial_lr") and "initial_lr" in own:
            group["lr"] *= own["initial_lr"] / group["initial_lr"]
        group.update(own)
    if isinstance(scheduler, LambdaLR):  # A finished run stored a rate of 0, and its schedule may now be longer.
        for group, factor in zip(optimizer.param_groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = group["initial_lr"] * factor(scheduler.last_epoch)
    if "base_lrs" in (state := scheduler.state_dict()):
        state["base_lrs"] = [own["initial_lr"] for own in settings]
        state["_last_lr"] = [group["lr"] for group in optimizer.param_groups]
        scheduler.load_state_dict(state)
