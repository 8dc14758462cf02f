"""One process, or several that each hold everything (DDP). The sharded engines build on it."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from accelerate.utils import convert_to_fp32
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from transformers import TrainingArguments

from eros import distributed

_PRECISIONS = {"no": None, "bf16": torch.bfloat16, "fp16": torch.float16}


class _MixedPrecision(nn.Module):
    """Weights stay in fp32, and so do the outputs. It is also the one module that wrappers hook on to."""

    def __init__(self, model: nn.Module, autocast: Callable[[], AbstractContextManager[Any]]) -> None:
        super().__init__()
        self.model, self.autocast = model, autocast

    def forward(self, *inputs: Any, **options: Any) -> Any:
        with self.autocast():
            return convert_to_fp32(self.model(*inputs, **options))


class Engine:
    """Outside `running`, the model and the optimizer are plain ones, which load and save as in one process.

    Within it, every rank must make the same calls. `module` is the model as it is wrapped for a forward pass.
    """

    optimizer: Optimizer

    def __init__(self, model: nn.Module, args: TrainingArguments, precision: str) -> None:
        self.model, self.device = model, args.device
        self.max_grad_norm, self.dtype = args.max_grad_norm or math.inf, _PRECISIONS[precision]
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self.module: Any = _MixedPrecision(model, self.autocast)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.dtype) if self.dtype else nullcontext()

    @contextmanager
    def running(self, optimizer: Optimizer) -> Iterator[None]:
        self.optimizer = optimizer
        optimizer.zero_grad()  # An abandoned step may have left gradients.
        self._start()
        try:
            yield
            self._stop()  # Not after an error, when another rank may be gone.
        finally:
            self.module = _MixedPrecision(self.model, self.autocast)

    def gathered_parameters(self) -> AbstractContextManager[Any]:
        """Within it each rank has all the weights, and can generate or save without the others."""
        return nullcontext()

    def accumulating(self, sync_gradients: bool) -> AbstractContextManager[Any]:
        """Around a micro-batch's forward and backward pass. Only an update's last syncs the gradients."""
        return nullcontext() if sync_gradients or distributed.world_size() == 1 else self.module.no_sync()

    def backward(self, loss: Tensor) -> None:
        """`loss` is this micro-batch's share of the update's loss. Shares add up, where DDP would average."""
        self.scaler.scale(loss * distributed.world_size()).backward()

    def clip_gradients(self) -> None:
        self.scaler.unscale_(self.optimizer)
        weights = [part for group in self.optimizer.param_groups for part in group["params"]]
        norm = nn.utils.get_total_norm([part.grad for part in weights if part.grad is not None])
        self._grad_norm = self._to_float(norm)
        if self.max_grad_norm < self._grad_norm:
            nn.utils.clip_grads_with_norm_(weights, self.max_grad_norm, norm)

    def optimizer_step(self) -> float:
        """Returns the gradient's norm before clipping. If that is not finite, the update is skipped."""
        if math.isfinite(self._grad_norm):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return self._grad_norm

    def fill(self, weights: Tensor, value: float) -> None:
        """Set a trained weight, wherever the engine keeps it."""
        with torch.no_grad():
            weights.fill_(value)

    def optimizer_state(self) -> dict[str, Any]:
        """As one process would have it, so that any number of them, and any engine, can resume from it."""
        return self.optimizer.state_dict()

    def _to_float(self, norm: Tensor) -> float:
        return float(norm)

    def _start(self) -> None:
        if distributed.world_size() > 1:
            known = inspect.signature(DistributedDataParallel).parameters  # torch 2.13 renamed it.
            sync = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
            options: dict[str, Any] = {"find_unused_parameters": True, sync: False}
            self.module = DistributedDataParallel(self.module, **options)

    def _stop(self) -> None:
        """Undo what `_start` did to the model and the optimizer."""
