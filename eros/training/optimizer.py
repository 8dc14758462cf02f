"""The optimizer, with a learning rate of their own for the heads, which start from nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from eros.terminal import log
from eros.training.config import RunConfig
from eros_extraction.errors import ErosError
from eros_extraction.pretrained import pretrained_in


def parameter_groups(model: nn.Module, decayed: Collection[str], args: RunConfig, lr: float) -> list[dict[str, Any]]:
    """The backbone's come first, so the learning rate that is logged is theirs. Checkpoints depend on the order."""
    backbone = set(pretrained_in(model).parameters())
    groups = defaultdict(list)
    for name, weights in model.named_parameters():
        if weights.requires_grad:
            groups[weights not in backbone, name in decayed].append(weights)
    return [
        {
            "params": groups[is_head, decays],
            "lr": args.head_learning_rate if is_head else lr,
            "weight_decay": args.weight_decay if decays else 0.0,
        }
        for is_head, decays in sorted(groups)
    ]


def complete_optimizer(optimizer: Optimizer, model: nn.Module) -> None:
    """A user's optimizer can be older than the heads and adapters that the trainer adds. They join its first group."""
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


def settings_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Each group's, before a checkpoint's replace them."""
    return [
        {name: group[name] for name in ("weight_decay", "betas", "eps") if name in group}
        | {"initial_lr": group.get("initial_lr", group["lr"])}
        for group in optimizer.param_groups
    ]


def impose_settings(optimizer: Optimizer, scheduler: Any, settings: Sequence[dict[str, Any]]) -> None:
    """Loading a checkpoint brings back its learning rate too. The run goes on with its own, on the same schedule."""
    for group, own in zip(optimizer.param_groups, settings, strict=True):
        if (earlier := group.get("initial_lr")) and earlier != own["initial_lr"]:
            group["lr"] *= own["initial_lr"] / earlier
        group.update(own)
    if isinstance(scheduler, LambdaLR):  # A finished run stored a rate of 0, and its schedule may now be longer.
        for group, factor in zip(optimizer.param_groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = group["initial_lr"] * factor(scheduler.last_epoch)
    if "base_lrs" in (state := scheduler.state_dict()):
        state["base_lrs"] = [own["initial_lr"] for own in settings]
        state["_last_lr"] = [group["lr"] for group in optimizer.param_groups]
        scheduler.load_state_dict(state)
