"""Samples summaries from the policy, by a loop of our own: no beams, blocking or lengths from a generation config."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from eros.data.alignment import Source
from eros.data.batches import PAD, SourceBatch, Tensors
from eros.extraction.errors import ErosError
from eros.model.attention import empty_cache
from eros.model.unfinished import Unfinished
from eros.training.ppo.policy import Policy


@dataclass(frozen=True)
class Sampled(Tensors):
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

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        length = max(part.actions.shape[1] for part in parts)

        def column(name: str) -> Tensor:
            tensors = (getattr(part, name) for part in parts)
            return torch.cat([pad(t, (0, length - t.shape[1]), value=PAD * (name == "actions")) for t in tensors])

        return cls(*(column(f.name) for f in fields(cls)))


@dataclass(frozen=True)
class Compared(Sampled):
    """With what the reference makes of it."""

    reference_log_probs: Tensor

    @property
    def kl(self) -> Tensor:
        return self.log_probs - self.reference_log_probs


@dataclass(frozen=True)
class Rollouts(Compared):
    """With what the policy should learn from it."""

    advantages: Tensor
    returns: Tensor


def batch_for(
    sources: Sequence[Source], rows: Tensor, siblings: int, device: torch.device
) -> tuple[SourceBatch, Tensor]:
    """The sources that some rollouts are about, each once; and for each rollout, which of those it is about."""
    wanted, documents = (rows // siblings).unique(return_inverse=True)
    return SourceBatch.of([sources[at] for at in wanted.tolist()]).to(device), documents.to(device)


@torch.no_grad()
def sample(policy: Policy, sources: SourceBatch, documents: Tensor, draws: Tensor) -> Sampled:
    """One summary about each of `documents` [R]. The forced opening tokens are not actions.

    `draws` [R, T] are uniform in [0, 1), one for each action. So a summary does not depend on the others in its batch,
    nor on the rank that writes it.
    """
    with policy.model.casting_once():
        return _sample(policy, sources, documents, draws)


def _sample(policy: Policy, sources: SourceBatch, documents: Tensor, draws: Tensor) -> Sampled:
    model, count = policy.eval().model, len(documents)
    actions = torch.full(draws.shape, PAD, device=model.device)
    log_probs, values = torch.zeros(2, *actions.shape, device=model.device)
    cache, draws = empty_cache(), draws.to(model.device)
    batch = Unfinished(model.attend(model.encode(sources), documents, cache)[0], cache, count)
    previous = actions.new_tensor(model.opening).expand(count, -1)
    for t in range(actions.shape[1]):
        rows, writing = batch.rows, batch.writing
        distribution, hidden = model.step(previous, batch.memory, cache, policy.temperature)
        drawn = _drawn(distribution, draws[rows, t])
        actions[rows, t] = drawn[:, 0].masked_fill(~writing, PAD)
        log_probs[rows, t] = distribution.gather(1, drawn)[:, 0] * writing
        values[rows, t] = policy.values(hidden) * writing
        if not batch.finish(drawn[:, 0] == model.vocabulary.end_id):
            break
        previous = actions[batch.rows, t, None].clamp(min=0)
    return Sampled(actions, log_probs, values).rows(torch.arange(count))


def _drawn(log_probs: Tensor, draws: Tensor) -> Tensor:
    """The first action [N, 1] at which the summed probabilities reach 1 − draw, which is never an impossible one."""
    # A GPU sums in parallel, and in fp32 its rounding could lift the sum at an action that adds nothing.
    sums = log_probs.exp().cumsum(1, dtype=torch.float64 if log_probs.is_cuda else None)
    if not sums[:, -1].isfinite().all():
        raise ErosError("the policy's probabilities are not finite. Lower learning_rate, or do without fp16.")
    return torch.searchsorted(sums, (1 - draws[:, None]) * sums[:, -1:])
