"""Samples rollouts from the model's own distribution. No beam, n-gram blocking or minimum length reaches them.

R is the rollouts, T the most actions in one.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from eros.data.batches import PAD, SourceBatch
from eros.extraction.errors import ErosError
from eros.generation.active_batch import ActiveBatch
from eros.model.spancopy import SpanCopyModel


@torch.no_grad()
def sample_rollouts(
    model: SpanCopyModel,
    sources: SourceBatch,
    documents: Tensor,
    noise: Tensor,
    temperature: float,
    value_head: Callable[[Tensor], Tensor] | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A summary of each of `documents` [R]: its actions, padded with `PAD`, and their log-probabilities and values.

    `noise` [R, T] is uniform in [0, 1), one number for each action. So a summary depends neither on the others in its
    batch nor on the rank that samples it.
    """
    actions, noise = torch.full(noise.shape, PAD, device=model.device), noise.to(model.device)
    log_probs, values = torch.zeros(2, *actions.shape, device=model.device)
    previous = actions.new_tensor(model.opening).expand(len(documents), -1)
    with model.eval().backbone.decoding():
        batch = ActiveBatch(model.backbone, model.encode(sources), documents, model.backbone.new_cache())
        for t in range(actions.shape[1]):
            rows, unfinished = batch.rows, batch.unfinished
            distribution, hidden = model.step(previous, batch.memory, batch.cache, temperature)
            chosen = inverse_cdf(distribution, noise[rows, t])
            actions[rows, t] = chosen[:, 0].masked_fill(~unfinished, PAD)
            log_probs[rows, t] = distribution.gather(1, chosen)[:, 0] * unfinished
            if value_head:
                values[rows, t] = value_head(hidden) * unfinished
            if not batch.finish(chosen[:, 0] == model.vocabulary.end_id):
                break
            previous = actions[batch.rows, t, None].clamp(min=0)
    if not log_probs.isfinite().all():
        raise ErosError("the policy's probabilities are not finite. Lower learning_rate, or do without fp16.")
    length = int((actions != PAD).sum(1).max())
    return actions[:, :length].contiguous(), log_probs[:, :length].contiguous(), values[:, :length].contiguous()


def inverse_cdf(log_probs: Tensor, noise: Tensor) -> Tensor:
    """The first action [N, 1] at which the summed probabilities reach 1 − noise, which is never an impossible one."""
    # A GPU sums in parallel, and in fp32 its rounding could lift the sum at an action that adds nothing.
    sums = log_probs.exp().cumsum(1, dtype=torch.float64 if log_probs.is_cuda else None)
    return torch.searchsorted(sums, (1 - noise[:, None]) * sums[:, -1:]).clamp(max=sums.shape[1] - 1)  # For NaN.
