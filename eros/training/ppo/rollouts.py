"""Samples summaries from the policy, by a loop of our own: no beams, blocking or lengths from a generation config."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache

from eros.data.batches import PAD, SourceBatch
from eros.training.ppo.policy import Policy

# Dropping finished rows copies the cache, which pays only when this share of them can go.
_DROP_SHARE = 0.25


@dataclass(frozen=True)
class Sampled:
    """What the policy did. Each is [B, T]: actions are padded with `PAD`, the rest with 0."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor

    @property
    def mask(self) -> Tensor:
        return self.actions != PAD

    def action_lists(self) -> list[list[int]]:
        return [[action for action in row if action != PAD] for row in self.actions.tolist()]

    def rows(self, index: Tensor) -> Self:
        """Those rows, without the padding that only others needed."""
        length = int(self.mask[index].sum(1).max())
        return type(self)(*(getattr(self, f.name)[index, :length] for f in fields(self)))


@dataclass(frozen=True)
class Rollouts(Sampled):
    """With what the policy should learn from it."""

    advantages: Tensor
    returns: Tensor


@torch.no_grad()
def sample(policy: Policy, sources: SourceBatch) -> Sampled:
    """One summary for each source. The forced opening tokens are not actions."""
    model, count = policy.eval().model, len(sources.ids)
    actions = torch.full((count, model.actions_within(model.max_target_length)), PAD, device=model.device)
    log_probs, values = torch.zeros(2, *actions.shape, device=model.device)
    memory, cache = model.encode(sources), EncoderDecoderCache(DynamicCache(), DynamicCache())
    previous = actions.new_tensor(model.opening).expand(count, -1)
    rows = torch.arange(count, device=model.device)
    writing = torch.ones_like(rows, dtype=torch.bool)
    for t in range(actions.shape[1]):
        distribution, hidden = model.step(previous, memory, cache, policy.temperature)
        previous = torch.multinomial(distribution.exp(), 1)
        actions[rows, t] = previous[:, 0].masked_fill(~writing, PAD)
        log_probs[rows, t] = distribution.gather(1, previous)[:, 0] * writing
        values[rows, t] = policy.values(hidden) * writing
        writing &= previous[:, 0] != model.vocabulary.end_id
        left = int(writing.sum())
        if left == 0:
            break
        if left <= (1 - _DROP_SHARE) * len(rows):
            keep = writing.nonzero()[:, 0]
            rows, writing, previous, memory = rows[keep], writing[keep], previous[keep], memory.rows(keep)
            cache.batch_select_indices(keep)
    return Sampled(actions, log_probs, values).rows(torch.arange(count))
