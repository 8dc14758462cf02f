"""Accelerate shards a model for FSDP or DeepSpeed. Generation and saving need all its weights, and get a gathered copy.

In the copy, a rank decodes for as long as its own summaries take. In the sharded model it would have to wait for the
others at every layer.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, cast

import torch
from accelerate import Accelerator
from accelerate.utils import parse_flag_from_env
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer
from transformers import GradientCheckpointingLayer
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from eros import distributed
from eros.model.backbones.base import Backbone
from eros.terminal import log
from eros.training.config import RunConfig
from eros_extraction.errors import ErosError
from eros_extraction.pretrained import pretrained_in, set_kernels


def check_launcher() -> None:
    """Refuse what the launcher asks for and eros cannot do. Call this before any model is loaded."""
    if os.environ.get("ACCELERATE_USE_PARALLELISM_CONFIG") or os.environ.get("ACCELERATE_USE_MEGATRON_LM"):
        raise ErosError("eros does not split a layer or a sequence. Use a file of accelerate_configs/.")
    if parse_flag_from_env("ACCELERATE_USE_FSDP"):
        if os.environ.get("FSDP_VERSION") != "2":
            raise ErosError("eros needs fsdp_version 2 in the launcher's config. See accelerate_configs/fsdp.yaml.")
        if parse_flag_from_env("FSDP_CPU_RAM_EFFICIENT_LOADING"):
            raise ErosError("fsdp_cpu_ram_efficient_loading would leave taggers and rewards empty. Set it to false.")


def is_sharded(accelerator: Accelerator) -> bool:
    return accelerator.distributed_type.value in ("FSDP", "DEEPSPEED")


def check_sharding(accelerator: Accelerator, model: nn.Module, optimizer: Optimizer | None = None) -> bool:
    """Return whether Accelerate will shard `model`, and raise ErosError if the model cannot be sharded."""
    unset_hf_deepspeed_config()
    kind = accelerator.distributed_type.value
    if not is_sharded(accelerator):
        if parse_flag_from_env("ACCELERATE_USE_FSDP") or parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
            log.warning("Accelerate shards a model only over GPUs, so each process holds all of it.")
        return False
    if optimizer:
        raise ErosError("optimizers cannot be sharded. Pass optimizer_cls_and_kwargs instead.")
    pretrained = pretrained_in(model)
    # A layer that one rank drops has no gradient there, and the others would wait for it.
    if dropping := [name for name, rate in pretrained.config.to_dict().items() if name.endswith("layerdrop") and rate]:
        raise ErosError(f"the model's {dropping[0]} cannot be used with {kind}. Set it to 0, or use multi_gpu.yaml.")
    if getattr(pretrained, "is_quantized", False):
        raise ErosError(f"a quantized model cannot be used with {kind}. Use multi_gpu.yaml.")
    if kind == "FSDP":
        layers = {type(layer).__name__ for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)}
        plugin = accelerator.state.fsdp_plugin
        plugin.transformer_cls_names_to_wrap = plugin.transformer_cls_names_to_wrap or sorted(layers)
    elif own := {"optimizer", "scheduler"} & set(accelerator.state.deepspeed_plugin.deepspeed_config):
        raise ErosError(f"DeepSpeed's config has its own {min(own)}. Leave it out, and give eros's options.")
    return True


class Gatherer:
    """Gathers the weights of a sharded model into a plain copy. Every rank must make the same calls."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model = model
        self.device = device
        self._copy: nn.Module | None = None

    def before_training(self, args: RunConfig, will_be_sharded: bool) -> None:
        """Switch on checkpointing and kernels. Of a model that will be sharded, keep a copy without weights."""
        if args.activation_checkpointing:
            pretrained_in(self.model).activation_checkpointing_enable()
        if args.use_kernels:
            set_kernels(self.model.to(self.device), True)
        if self._copy is not None or not will_be_sharded:
            return
        memo: dict[int, Any] = {id(w): nn.Parameter(w.new_empty(0), w.requires_grad) for w in self.model.parameters()}
        for module in self.model.modules():
            shared = (getattr(module, name, None) for name in ("settings", "vocabulary", "state_cache"))
            memo |= {id(part): part for part in shared}
        self._copy = deepcopy(self.model, memo)
        for module, copied in zip(self.model.modules(), self._copy.modules(), strict=True):
            if isinstance(module, Backbone) and isinstance(copied, Backbone):
                module.sharded = True
                copied.sharded = False

    @contextmanager
    def gathered(self, to_save: bool = False, write_back: bool = False) -> Iterator[Any]:
        """Yield the model on each rank's device, or `to_save` on the first's CPU. `write_back` keeps any change."""
        if self._copy is None:
            yield self.model if to_save or write_back else self.model.to(self.device)
            return
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
        device = torch.device("cpu") if to_save or write_back else self.device
        pairs = list(zip(self.model.parameters(), self._copy.to(device).parameters(), strict=True))
        for shard, copied in pairs:
            weights = full_weights(shard, self.device)
            if distributed.is_main_process() or not to_save:
                copied.data = weights.to(device, copied.dtype, copy=True)
        try:
            yield self._copy
            for shard, copied in pairs if write_back else ():
                set_weights(shard, copied.data)
        finally:
            for _, copied in pairs:
                copied.data = copied.new_empty(0)


def full_optimizer_state(optimizer: Optimizer, device: torch.device) -> dict[str, Any]:
    """Return on the first rank the state that one process would have, from which any number can resume."""
    stored = optimizer.state_dict()
    state = {number: dict(entry) for number, entry in stored["state"].items()}
    for entry in state.values():
        for name, value in entry.items():
            if isinstance(value, DTensor):
                full = full_weights(value, device)
                entry[name] = full.cpu() if distributed.is_main_process() else None
    return stored | {"state": state}


def load_optimizer_state(optimizer: Optimizer, stored: dict[str, Any]) -> None:
    """Load what `full_optimizer_state` returned, with each rank taking its share."""
    trained = [weights for group in optimizer.param_groups for weights in group["params"]]
    for number, weights in enumerate(trained):
        entry = stored["state"].get(number, {})
        for name, value in entry.items():
            if isinstance(weights, DTensor) and getattr(value, "shape", None) == weights.shape:
                entry[name] = _own_share(value, weights)
    optimizer.load_state_dict(stored)


@torch.no_grad()
def full_weights(weights: Tensor, device: torch.device) -> Tensor:
    if isinstance(weights, DTensor):
        return cast(DTensor, weights.to(device)).full_tensor()
    if not parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        return weights
    import deepspeed

    if weights.requires_grad and (master := deepspeed.utils.safe_get_full_fp32_param(weights)) is not None:
        return master
    with deepspeed.zero.GatheredParameters(weights):
        return weights.clone()


@torch.no_grad()
def set_weights(weights: Tensor, value: Tensor) -> None:
    if isinstance(weights, DTensor):
        weights.copy_(_own_share(value, weights))
    elif not parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        weights.copy_(value)
    else:
        import deepspeed

        with deepspeed.zero.GatheredParameters(weights, modifier_rank=0):
            weights.copy_(value)
        if weights.requires_grad and hasattr(weights, "ds_tensor"):  # ZeRO-3 cannot split a value that does not divide.
            size = weights.ds_tensor.numel()
            shares = nn.functional.pad(value.flatten(), (0, size * distributed.world_size() - value.numel()))
            deepspeed.utils.safe_set_local_fp32_param(weights, shares.view(-1, size)[distributed.rank()])
        elif weights.requires_grad:
            deepspeed.utils.safe_set_full_fp32_param(weights, value.to(weights.device))


def _own_share(value: Tensor, like: DTensor) -> Tensor:
    return distribute_tensor(value, like.device_mesh, like.placements, src_data_rank=None).to(like.device, copy=True)
