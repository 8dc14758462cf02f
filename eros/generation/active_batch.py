"""The rows of a batch that are still being decoded, so that one long summary does not make all the others as slow."""

import torch
from torch import Tensor
from transformers import Cache

from eros.model.backbones.base import Backbone
from eros.model.memory import Memory

_DROP_SHARE = 0.25
"""Dropping rows copies the cache, which pays only when this share of them can go."""
_STEPS_PER_LOOK = 8
"""To count the rows that are left, the host must wait for the device. On a CPU that is free."""


def runs_ahead(device: torch.device) -> bool:
    """Whether the host only queues its work."""
    return device.type != "cpu"


class ActiveBatch:
    """`rows` [R] are the indices of those that `memory` and `cache` still hold, and `unfinished` [R] marks the live."""

    def __init__(self, backbone: Backbone, memory: Memory, cache: Cache, count: int, drops: bool = True) -> None:
        self.backbone = backbone
        self.memory = memory
        self.cache = cache
        self.drops = drops
        self.rows = torch.arange(count, device=backbone.device)
        self.unfinished = torch.ones_like(self.rows, dtype=torch.bool)
        self.steps = 0
        self.steps_per_look = _STEPS_PER_LOOK if runs_ahead(backbone.device) else 1

    def finish(self, ended: Tensor) -> int:
        """Mark those of `rows` that have `ended` [R]. Returns how many are left, at most."""
        self.unfinished &= ~ended
        self.steps += 1
        if self.steps % self.steps_per_look:
            return len(self.rows)
        left = int(self.unfinished.sum())
        if self.drops and 0 < left <= (1 - _DROP_SHARE) * len(self.rows):
            keep = self.unfinished.nonzero()[:, 0]
            self.rows = self.rows[keep]
            self.unfinished = self.unfinished[keep]
            self.memory = self.memory.rows(keep)
            self.backbone.select_rows(self.cache, self.memory, keep)
        return left
