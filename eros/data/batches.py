"""Turns aligned examples into right-padded tensors.

B is the rows, S source tokens, E copy candidates, T actions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from eros.data.alignment import Source, Target

PAD = -1


def moved(tensor: Any, device: torch.device | str) -> Any:
    """Move a tensor, without blocking only for CUDA. On a Mac's GPU, such a copy could read freed memory."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


class Tensors:
    """Lets a dataclass of tensors move between devices as one."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """Move every tensor. Accelerate passes `non_blocking`, which is ignored, since `moved` decides that."""
        record: Any = self
        return replace(record, **{f.name: moved(getattr(self, f.name), device) for f in fields(record)})


@dataclass(frozen=True)
class SourceBatch(Tensors):
    ids: Tensor
    """[B, S]"""
    windows: Tensor
    """[B, W]: the length of each window of `ids`. The encoder takes one at a time. This stays on the host."""
    mention_positions: Tensor
    """[B, M]: the source position of every token of every mention."""
    mention_slots: Tensor
    """[B, M]: the candidate that each of `mention_positions` belongs to."""
    spellings: Tensor
    """[B, E, 2, L]: each candidate's tokens, with and without a space before it. They stay on the host.

    E is at least 1, so that a batch has the same form with no entities.
    """

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return replace(super().to(device), windows=self.windows, spellings=self.spellings)

    @classmethod
    def of(cls, sources: Sequence[Source]) -> Self:
        candidates = [source.candidates for source in sources]
        forms = [[form for c in row for form in c.spellings] or [[], []] for row in candidates]
        return cls(
            ids=padded([source.ids for source in sources]),
            windows=padded([source.windows for source in sources]),
            mention_positions=padded([[at for c in row for at in c.positions] for row in candidates]),
            mention_slots=padded([[j for j, c in enumerate(row) for _ in c.positions] for row in candidates]),
            spellings=padded_twice(forms).unflatten(1, (-1, 2)),
        )


@dataclass(frozen=True)
class TargetBatch(Tensors):
    actions: Tensor
    """[B, T]"""
    trained: Tensor
    """[B, T]: False at padding, and at an action that takes no loss."""
    place_starts: Tensor
    """[B, K, P]: the first action of each of the P mentions of each of the K entities of the penalty."""
    place_ends: Tensor
    """[B, K, P]: the action after each mention's last."""
    relevant: Tensor
    """[B, E]: 1 where the reference has the candidate, 0 where not."""

    @classmethod
    def of(cls, targets: Sequence[Target]) -> Self:
        actions = padded([target.actions for target in targets])
        trained = actions != PAD
        for row, target in zip(trained, targets, strict=True):
            for start, end in target.masked:
                row[start:end] = False
        return cls(
            actions=actions,
            trained=trained,
            place_starts=padded_twice([[[start for start, _ in runs] for runs in t.places] for t in targets]),
            place_ends=padded_twice([[[end for _, end in runs] for runs in t.places] for t in targets]),
            relevant=padded([target.relevant for target in targets]),
        )


def padded(rows: Sequence[Any]) -> Tensor:
    """Pad ragged rows of integers with `PAD`, to a width of at least 1."""
    array = np.full((len(rows), max([1, *map(len, rows)])), PAD, dtype=np.int64)
    for at, row in enumerate(rows):
        array[at, : len(row)] = row
    return torch.from_numpy(array)


def padded_twice(rows: Sequence[list[list[int]]]) -> Tensor:
    """Pad ragged rows of ragged lists with `PAD`, to a tensor of three dimensions."""
    width = max([1, *map(len, rows)])
    return padded([run for row in rows for run in row + [[]] * (width - len(row))]).unflatten(0, (-1, width))
