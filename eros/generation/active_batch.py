"""Drops finished rows from a batch during decoding, so that one long summary does not slow down all the others."""

import torch
from torch import Tensor
from transformers import Cache

from eros.model.backbones.attention import select_rows
from eros.model.memory import Memory

_DROP_SHARE = 0.25
"""Dropping rows copies the cache, which pays only when this share of the rows can go."""
_STEPS_PER_COUNT = 8
"""To count the unfinished rows, the host must wait for a GPU. On a CPU they are counted at every step."""


class ActiveBatch:
    """Tracks the `rows` [R] of the batch that `memory` and `cache` still hold, and which of them are `unfinished`."""

    def __init__(self, memory: Memory, cache: Cache, count: int, device: torch.device, drops_rows: bool = True) -> None:
        self.memory = memory
        self.cache = cache
        self.drops_rows = drops_rows
        self.rows = torch.arange(count, device=device)
        self.unfinished = torch.ones_like(self.rows, dtype=torch.bool)
        self.steps = 0
        self.steps_per_count = 1 if device.type == "cpu" else _STEPS_PER_COUNT

    def finish(self, ended: Tensor) -> int:
        """Mark the rows that have `ended` [R], and return an upper bound on the number of unfinished rows."""
        self.unfinished &= ~ended
        self.steps += 1
        if self.steps % self.steps_per_count:
            return len(self.rows)
        left = int(self.unfinished.sum())
        if self.drops_rows and 0 < left <= (1 - _DROP_SHARE) * len(self.rows):
            keep = self.unfinished.nonzero()[:, 0]
            self.rows = self.rows[keep]
            self.unfinished = self.unfinished[keep]
            self.memory = self.memory.rows(keep)
            select_rows(self.cache, keep, same_sources=self.memory.segments is not None)  # Packed sources have no rows.
        return left
