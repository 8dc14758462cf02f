"""Samples rollouts from the model's own distribution. No beam, n-gram blocking or minimum length reaches them.

R is the rollouts, T the most steps in one, L the tokens of the longest name.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache

from eros.data.batches import PAD, SourceBatch
from eros.generation.active_batch import ActiveBatch
from eros.model.backbones.static import StaticInputs
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel
from eros.model.spellings import attached_after
from eros_extraction.errors import ErosError

ValueHead = Callable[[Tensor], Tensor] | None
_MOST_SHAPES = 128


class StaticSteps:
    """Steps of fixed shapes. On a GPU each is one compiled graph, which a shape's first batch waits for."""

    def __init__(self, model: SpanCopyModel) -> None:
        self.inputs = StaticInputs(model.backbone)
        compiles = model.device.type == "cuda"
        # Beyond its limit, which is 8 at first, torch would run a new shape uncompiled.
        torch.compiler.config.recompile_limit = max(torch.compiler.config.recompile_limit, _MOST_SHAPES)
        self.step = torch.compile(sample_step, mode="reduce-overhead", dynamic=False) if compiles else sample_step


def sample_step(
    model: SpanCopyModel,
    previous: Tensor,
    memory: Memory,
    cache: Cache,
    noise: Tensor,
    temperature: float,
    value_head: ValueHead,
    count: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's next action, its log-probability and its value: all [R]."""
    distribution, hidden = model.step(previous, memory, cache, temperature, count)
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

    `noise` [R, T] is uniform in [0, 1), one number for each step. So a summary depends neither on the others in its
    batch nor on the rank that samples it. `static` needs groups of one size, in the order of the sources.
    """
    actions = torch.full(noise.shape, PAD, device=model.device)
    noise = noise.to(model.device)
    log_probs, values = torch.zeros(2, *actions.shape, device=model.device)
    opening = model.opening
    count = len(documents)
    previous = actions.new_tensor(opening[:1] * actions.shape[1] + opening).repeat(count, 1)  # Always as wide.
    with model.eval().backbone.decoding():
        memory = model.encode(sources)
        if static:
            length = len(opening) + actions.shape[1] - 1
            memory, cache = static.inputs.attend(memory, count // len(sources.ids), length)
        else:
            memory, _ = model.backbone.attend(memory, documents, cache := model.backbone.new_cache())
        batch = ActiveBatch(memory, cache, count, model.device, drops_rows=not static)
        owed = actions.new_full((count, memory.spellings.shape[-1] if model.spells_copies else 1), PAD)
        for t in range(actions.shape[1]):
            rows = batch.rows
            before = previous[batch.rows]
            step = static.step if static and t else sample_step  # The first reads the opening, and allocates the cache.
            chosen, log_prob, value = step(
                model, before, batch.memory, cache, noise[rows, t], temperature, value_head, 1 if t else len(opening)
            )
            acts = batch.unfinished & (owed[rows, 0] == PAD)
            actions[rows, t] = chosen.masked_fill(~acts, PAD)
            log_probs[rows, t] = log_prob * acts
            values[rows, t] = value * acts
            inputs = torch.where(acts[:, None], _inputs_for(model, chosen, before, batch.memory), owed[rows])
            previous[rows] = torch.cat([before[:, 1:], inputs[:, :1].clamp(min=0)], dim=1)
            owed[rows] = pad(inputs[:, 1:], (0, 1), value=PAD)
            if not batch.finish(acts & (chosen == model.vocabulary.end_id)):
                break
    if not log_probs.isfinite().all():
        raise ErosError("the policy's probabilities are not finite. Lower learning_rate, or do without fp16.")
    length = int((actions != PAD).sum(1).max())
    unforced = (actions == PAD).argsort(dim=1, stable=True)[:, :length]
    return actions.gather(1, unforced), log_probs.gather(1, unforced), values.gather(1, unforced)


def _inputs_for(model: SpanCopyModel, chosen: Tensor, previous: Tensor, memory: Memory) -> Tensor:
    """What the decoder reads for the actions `chosen` [R], in this step and in the forced ones: [R, L], padded."""
    if not model.spells_copies:
        return chosen[:, None]
    slots = chosen - model.vocabulary.size
    forms = attached_after(previous[:, -2:], model.spacing)[:, -1].long()
    names = memory.spellings[torch.arange(len(chosen), device=chosen.device), slots.clamp(min=0), forms]
    return torch.where(slots[:, None] >= 0, names, pad(chosen[:, None], (0, names.shape[1] - 1), value=PAD))


def inverse_cdf(log_probs: Tensor, noise: Tensor) -> Tensor:
    """The first action [N, 1] at which the summed probabilities reach 1 − noise, which is never an impossible one."""
    # A GPU sums in parallel, and in fp32 its rounding could lift the sum at an action that adds nothing.
    sums = log_probs.exp().cumsum(1, dtype=torch.float64 if log_probs.is_cuda else None)
    return torch.searchsorted(sums, (1 - noise[:, None]) * sums[:, -1:]).clamp(max=sums.shape[1] - 1)  # For NaN.
