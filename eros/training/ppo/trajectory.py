"""The record of a step's rollouts, and the numbers that are logged of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from eros.data.batches import PAD, Tensors
from eros.evaluation.metrics import Scores


@dataclass(frozen=True)
class Trajectory(Tensors):
    """Rollouts, with each document's group side by side. All are [R, T], padded with 0, and actions with `PAD`."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    ref_log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    @property
    def mask(self) -> Tensor:
        return self.actions != PAD

    @property
    def kl(self) -> Tensor:
        return self.log_probs - self.ref_log_probs

    def __getitem__(self, rows: Tensor) -> Self:
        """Those rows, without the padding that only others needed."""
        length = int(self.mask[rows].sum(1).max())
        return type(self)(*(getattr(self, f.name)[rows, :length] for f in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        rows = {f.name: [row for part in parts for row in getattr(part, f.name)] for f in fields(cls)}
        return cls(*(pad_sequence(rows[name], True, PAD if name == "actions" else 0) for name in rows))


def trajectory_logs(trajectory: Trajectory, first_copy: int) -> Scores:
    return {
        "objective/entropy": -trajectory.log_probs.sum(1).mean().item(),
        "completions/mean_length": trajectory.mask.sum(1).float().mean().item(),
        "completions/copies": (trajectory.actions >= first_copy).sum(1).float().mean().item(),
    }
