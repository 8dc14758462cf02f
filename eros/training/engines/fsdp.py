"""FSDP2, with the whole model as one unit.

Ranks encode different numbers of windows and write summaries of different lengths. A unit for each layer would gather
weights at every such call, and leave a rank waiting for one that never comes.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from eros import distributed
from eros.training.engines.ddp import Engine


class FSDPEngine(Engine):
    """Between updates each rank holds its share of the trained weights, and always of their optimizer state."""

    @contextmanager
    def gathered_parameters(self) -> Iterator[None]:
        """By copies, since FSDP shards its own gathered weights again as soon as one rank asks for a state dict."""
        copies = self._gathered()
        self._put(copies)
        try:
            yield
        finally:
            self._put({copy: shard for shard, copy in copies.items()})

    def accumulating(self, sync_gradients: bool) -> AbstractContextManager[Any]:
        self.module.set_requires_gradient_sync(sync_gradients)
        self.module.set_reshard_after_backward(sync_gradients)
        return nullcontext()

    def optimizer_state(self) -> dict[str, Any]:
        stored, state = self.optimizer.state_dict(), {}
        for number, entry in stored["state"].items():
            gathered = {name: _full(value) for name, value in entry.items()}
            if distributed.is_main_process():
                state[number] = {name: v.cpu() if isinstance(v, Tensor) else v for name, v in gathered.items()}
        return stored | {"state": state}

    def _to_float(self, norm: Tensor) -> float:
        return float(_full(norm))

    def _start(self) -> None:
        warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")  # No loss changes one in place.
        before = dict(self.model.named_parameters())
        # Frozen weights stay whole on each rank: PPO's reference shares them.
        frozen = {weights for weights in before.values() if not weights.requires_grad}
        mesh = init_device_mesh(self.device.type, (distributed.world_size(),))
        fully_shard(self.module, mesh=mesh, reshard_after_forward=False, ignored_params=frozen)
        after = dict(self.model.named_parameters())

        def sharded(value: Tensor, like: Any) -> Tensor:
            return distribute_tensor(value, mesh, like.placements, src_data_rank=None).clone()

        self._hand_over({before[name]: after[name] for name in before}, sharded)

    def _stop(self) -> None:
        copies = self._gathered()
        self._put(copies)
        self._hand_over(copies, lambda value, like: _full(value))

    def _gathered(self) -> dict[Any, Any]:
        shards = [weights for weights in self.model.parameters() if isinstance(weights, DTensor)]
        return {shard: nn.Parameter(_full(shard.detach())) for shard in shards}

    def _put(self, successors: dict[Any, Any]) -> None:
        for module in self.model.modules():
            for name, weights in list(module.named_parameters(recurse=False)):
                if weights in successors:
                    setattr(module, name, successors[weights])

    def _hand_over(self, successors: dict[Any, Any], converted: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Give the optimizer each weight's successor, with its state. A scalar, such as the step, stays as it is."""
        for group in self.optimizer.param_groups:
            for at, old in enumerate(group["params"]):
                new = group["params"][at] = successors.get(old, old)
                if entry := self.optimizer.state.pop(old, None):
                    self.optimizer.state[new] = {
                        name: converted(value, new) if getattr(value, "ndim", 0) else value
                        for name, value in entry.items()
                    }


def _full(value: Any) -> Any:
    return value.full_tensor() if isinstance(value, DTensor) else value
