"""DeepSpeed's ZeRO-2, on fp32 weights.

DeepSpeed lays each group's weights end to end in one buffer, and gives the optimizer this rank's equal part of it. Its
own checkpoints are pickles for one number of ranks, so the optimizer's state is cut and joined here by those offsets.
"""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import deepspeed
import torch
from torch import Tensor

from eros import distributed
from eros.training.engines.ddp import Engine
from eros_extraction.errors import ErosError


class ZeROEngine(Engine):
    """Each rank holds all the weights, and its share of the gradients and of the optimizer's state."""

    _groups: list[list[Any]]

    def accumulating(self, sync_gradients: bool) -> AbstractContextManager[Any]:
        self.module.set_gradient_accumulation_boundary(sync_gradients)
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        self.module.backward(loss * distributed.world_size())

    def clip_gradients(self) -> None:
        """DeepSpeed clips within its step."""

    def optimizer_step(self) -> float:
        self.module.step()
        return float(self.module.get_global_grad_norm())

    def fill(self, weights: Tensor, value: float) -> None:
        super().fill(weights, value)
        self.module.optimizer.refresh_fp32_params()

    def optimizer_state(self) -> dict[str, Any]:
        groups, state, number = [], dict[int, dict[str, Any]](), 0
        for group, members in zip(self.optimizer.param_groups, self._groups, strict=True):
            groups.append(group | {"params": list(range(number, number + len(members)))})
            state |= dict(enumerate(self._joined_state(group["params"][0], members), start=number))
            number += len(members)
        return {"state": {number: entry for number, entry in state.items() if entry}, "param_groups": groups}

    def _start(self) -> None:
        self._groups = [list(group["params"]) for group in self.optimizer.param_groups]
        earlier = dict(self.optimizer.state)
        self.optimizer.state.clear()
        os.environ.setdefault("LOCAL_SIZE", "0")  # Or on CPUs it takes its own shared-memory transport over Gloo.
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": self.max_grad_norm if math.isfinite(self.max_grad_norm) else 0,
            "zero_optimization": {"stage": 2, "reduce_bucket_size": 50_000_000},
            "zero_allow_untested_optimizer": True,
        }
        self.module = deepspeed.initialize(model=self.module, optimizer=self.optimizer, config=config)[0]
        for group, members in zip(self.optimizer.param_groups, self._groups, strict=True):
            [part] = group["params"]
            if not torch.equal(part.detach(), _own_part(part, members, members)):
                raise ErosError(f"DeepSpeed {deepspeed.__version__} lays out its weights in a new way. Use fsdp.yaml.")
            for name, value in next((earlier[weights] for weights in members if weights in earlier), {}).items():
                if getattr(value, "ndim", 0):
                    value = _own_part(part, members, [earlier.get(weights, {}).get(name) for weights in members])
                self.optimizer.state[part][name] = value

    def _stop(self) -> None:
        state = self.optimizer_state()
        self.module.destroy()
        for group, members in zip(self.optimizer.param_groups, self._groups, strict=True):
            group["params"] = members
            for weights in members:
                weights.data = weights.data.clone()  # Views of one buffer would be saved as tied weights.
        self.optimizer.state.clear()
        self.optimizer.load_state_dict(state)

    def _joined_state(self, part: Tensor, members: list[Tensor]) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = [{} for _ in members]
        for name, value in self.optimizer.state.get(part, {}).items():
            if getattr(value, "ndim", 0):
                parts = [torch.empty_like(value) for _ in range(distributed.world_size())]
                torch.distributed.all_gather(parts, value)
                value = torch.cat(parts).cpu()
            for entry, weights in zip(entries, members, strict=True):
                mine = value[_place(weights)].view(weights.shape) if getattr(value, "ndim", 0) else value
                entry[name] = mine.clone() if isinstance(mine, Tensor) else mine
        return entries


def _place(weights: Tensor) -> slice:
    return slice(weights.storage_offset(), weights.storage_offset() + weights.numel())


def _own_part(part: Tensor, members: list[Tensor], values: list[Any]) -> Tensor:
    """This rank's part of `values`, laid out as `members` are. None stands for zeros."""
    buffer = part.new_zeros(distributed.world_size() * len(part))
    for weights, value in zip(members, values, strict=True):
        if value is not None:
            buffer[_place(weights)] = value.detach().flatten()
    return buffer.view(distributed.world_size(), -1)[distributed.rank()].clone()
