"""The rows of a batch that are still being written, so that one long summary does not make all the others as slow."""

import torch
from torch import Tensor
from transformers import EncoderDecoderCache

from eros.model.spancopy import Memory

_DROP_SHARE = 0.25
"""Dropping rows copies the cache, which pays only when this share of them can go."""


class Unfinished:
    """`rows` [R] are the numbers of those that `memory` and `cache` still hold. Some may have stopped `writing` [R]."""

    def __init__(self, memory: Memory, cache: EncoderDecoderCache, count: int) -> None:
        self.memory, self.cache = memory, cache
        self.rows = torch.arange(count, device=memory.last_hidden_state.device)
        self.writing = torch.ones_like(self.rows, dtype=torch.bool)

    def finish(self, ended: Tensor) -> int:
        """Mark those of `rows` that have `ended` [R]. Returns how many still write."""
        self.writing &= ~ended
        left = int(self.writing.sum())
        if 0 < left <= (1 - _DROP_SHARE) * len(self.rows):
            keep = self.writing.nonzero()[:, 0]
            self.rows, self.writing, self.memory = self.rows[keep], self.writing[keep], self.memory.rows(keep)
            (self.cache.self_attention_cache if self.memory.segments else self.cache).batch_select_indices(keep)
        return left
