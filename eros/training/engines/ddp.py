"""One process, or several that each hold everything (DDP). The sharded engines build on it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from accelerate.utils import convert_to_fp32
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from eros import distributed
from eros.extraction.errors import ErosError
from eros.training.config import RunConfig

_PRECISIONS = {"no": None, "bf16": torch.bfloat16, "fp16": torch.float16}


class _Mixed(nn.Module):
    """Weights stay in fp32, and so do the outputs. It is also the one module that wrappers hook on to."""

    def __init__(self, model: nn.Module, autocast: Callable[[], AbstractContextManager[Any]]) -> None:
        super().__init__()
        self.model, self.autocast = model, autocast

    def forward(self, *inputs: Any) -> Any:
        with self.autocast():
            return convert_to_fp32(self.model(*inputs))


class Engine:
    """Outside `running`, the model and the optimizer are plain ones, which load and save as in one process.

    Within it, every rank must make the same calls.
    """

    def __init__(self, model: nn.Module, optimizer: Optimizer, args: RunConfig, precision: str) -> None:
        self.model, self.optimizer, self.device = model, optimizer, args.device
        self.max_grad_norm, self.dtype = args.max_grad_norm or math.inf, _PRECISIONS[precision]
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self.module: Any = _Mixed(model, self.autocast)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.dtype) if self.dtype else nullcontext()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._start()
        try:
            yield
            self._stop()  # Not after an error, when another rank may be gone.
        finally:
            self.module = _Mixed(self.model, self.autocast)

    def whole(self) -> AbstractContextManager[Any]:
        """Within it each rank has all the weights, and can generate or save without the others."""
        return nullcontext()

    def learn(self, loss_of: Callable[[nn.Module], Tensor], last: bool) -> None:
        """Add the gradient of this rank's share of an update's loss. `last` says that no further share follows."""
        with nullcontext() if last or distributed.world_size() == 1 else self.module.no_sync():
            self._backward(loss_of(self.module))

    def step(self) -> float | None:
        """Clip and update. Returns the gradient's norm, or None if fp16 overflowed and the update was left out."""
        norm = self._update()
        if not math.isfinite(norm) and not self.scaler.is_enabled():
            raise ErosError("the gradient is not finite. Lower learning_rate, and go on from the last checkpoint.")
        return norm if math.isfinite(norm) else None

    def _update(self) -> float:
        self.scaler.unscale_(self.optimizer)
        weights = [part for group in self.optimizer.param_groups for part in group["params"]]
        norm = nn.utils.get_total_norm([part.grad for part in weights if part.grad is not None])
        size = self._number(norm)
        if self.max_grad_norm < size:
            nn.utils.clip_grads_with_norm_(weights, self.max_grad_norm, norm)
        if math.isfinite(size):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return size

    def fill(self, weights: Tensor, value: float) -> None:
        """Set a trained weight, wherever the engine keeps it."""
        with torch.no_grad():
            weights.fill_(value)

    def optimizer_state(self) -> dict[str, Any]:
        """As one process would have it, so that any number of them, and any engine, can resume from it."""
        return self.optimizer.state_dict()

    def _backward(self, loss: Tensor) -> None:
        self.scaler.scale(
            loss * distributed.world_size()
        ).backward()  # The ranks' gradients are averaged, and shares add up.

    def _number(self, norm: Tensor) -> float:
        return float(norm)

    def _start(self) -> None:
        self.optimizer.zero_grad()  # A step that was abandoned may have left some.
        if distributed.world_size() > 1:
            self.module = DistributedDataParallel(self.module, find_unused_parameters=True, forward_sync_buffers=False)

    def _stop(self) -> None:
        """Undo what `_start` did to the model and the optimizer."""
