"""Aligned examples to right-padded tensors.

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
    """The host does not wait for a copy to CUDA. On a Mac's GPU, such a copy could read memory that is freed."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


class Tensors:
    """A dataclass of tensors that moves between devices as one."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """`moved` decides on `non_blocking`, which Accelerate passes."""
        record: Any = self
        return replace(record, **{f.name: moved(getattr(self, f.name), device) for f in fields(record)})


@dataclass(frozen=True)
class SourceBatch(Tensors):
    ids: Tensor
    """[B, S]"""
    windows: Tensor
    """[B, W]: the lengths of the runs of `ids` that the encoder takes one at a time. They stay on the host."""
    mention_positions: Tensor
    """[B, M]: the source position of every token of every mention."""
    mention_slots: Tensor
    """[B, M]: the candidate that each of those belongs to."""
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
    """[B, K, P]: the first action of each place of each of the penalty's entities."""
    place_ends: Tensor
    """[B, K, P]: the action after its last."""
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
    """Ragged rows of integers, filled up with `PAD` to a width of at least 1."""
    array = np.full((len(rows), max([1, *map(len, rows)])), PAD, dtype=np.int64)
    for at, row in enumerate(rows):
        array[at, : len(row)] = row
    return torch.from_numpy(array)


def padded_twice(rows: Sequence[list[list[int]]]) -> Tensor:
    """As `padded`, for rows that hold lists."""
    width = max([1, *map(len, rows)])
    return padded([run for row in rows for run in row + [[]] * (width - len(row))]).unflatten(0, (-1, width))
