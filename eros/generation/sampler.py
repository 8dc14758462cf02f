"""Samples rollouts from the model's own distribution. No beam, n-gram blocking or minimum length reaches them.

R is the rollouts, T the most actions in one.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from transformers import Cache

from eros.data.batches import PAD, SourceBatch
from eros.extraction.errors import ErosError
from eros.generation.active_batch import ActiveBatch
from eros.model.backbones.static import StaticInputs
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel

ValueHead = Callable[[Tensor], Tensor] | None


class StaticSteps:
    """Steps of fixed shapes. On a GPU each is one compiled graph, which a shape's first batch waits for."""

    def __init__(self, model: SpanCopyModel) -> None:
        self.inputs, compiles = StaticInputs(model.backbone), model.device.type == "cuda"
        self.step = torch.compile(sample_step, mode="reduce-overhead", dynamic=False) if compiles else sample_step


def sample_step(
    model: SpanCopyModel,
    previous: Tensor,
    memory: Memory,
    cache: Cache,
    noise: Tensor,
    temperature: float,
    value_head: ValueHead,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's next action, its log-probability and its value: all [R]."""
    distribution, hidden = model.step(previous, memory, cache, temperature)
    chosen = inverse_cdf(distribution, noise)
    values = torch.zeros_like(noise) if value_head is None else value_head(hidden)
    return chosen[:, 0], distribution.gather(1, chosen)[:, 0], values


@torch.no_grad()
def sample_rollouts(
    model: SpanCopyModel,
    sources: SourceBatch,
    documents: Tensor,
    noise: Tensor,
    temperature: float,
    value_head: ValueHead,
    static: StaticSteps | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A summary of each of `documents` [R]: its actions, padded with `PAD`, and their log-probabilities and values.

    `noise` [R, T] is uniform in [0, 1), one number for each action. So a summary depends neither on the others in its
    batch nor on the rank that samples it. `static` needs groups of one size, in the order of the sources.
    """
    actions, noise = torch.full(noise.shape, PAD, device=model.device), noise.to(model.device)
    log_probs, values = torch.zeros(2, *actions.shape, device=model.device)
    previous = actions.new_tensor(model.opening).expand(len(documents), -1)
    with model.eval().backbone.decoding():
        memory, count = model.encode(sources), len(documents)
        if static:
            length = previous.shape[1] + actions.shape[1] - 1
            memory, cache = static.inputs.attend(memory, count // len(sources.ids), length)
        else:
            memory, _ = model.backbone.attend(memory, documents, cache := model.backbone.new_cache())
        batch = ActiveBatch(model.backbone, memory, cache, count, drops=not static)
        for t in range(actions.shape[1]):
            rows, unfinished = batch.rows, batch.unfinished
            step = static.step if static and t else sample_step  # The first reads the opening, and allocates the cache.
            chosen, log_prob, value = step(
                model, previous, batch.memory, cache, noise[rows, t], temperature, value_head
            )
            actions[rows, t] = chosen.masked_fill(~unfinished, PAD)
            log_probs[rows, t], values[rows, t] = log_prob * unfinished, value * unfinished
            if not batch.finish(chosen == model.vocabulary.end_id):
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
