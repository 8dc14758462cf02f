"""Samples rollouts from the model's own distribution. No beam, n-gram blocking or minimum length reaches them.

R is the rollouts, T the most steps in one, L the tokens of the longest name.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache

from eros.data.batches import PAD, SourceBatch, moved
from eros.data.preparation import Prepared
from eros.generation.active_batch import ActiveBatch
from eros.model.backbones.static import StaticInputs
from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel
from eros.model.spellings import attached_after
from eros_extraction.errors import ErosError

ValueHead = Callable[[Tensor], Tensor] | None
_MOST_SHAPES = 128


class StaticSteps:
    """Holds decoding steps of fixed shapes. On a GPU each shape is compiled to one graph, when it is first seen."""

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
    """Sample each row's next action, and return the actions, their log-probabilities and the values, all [R]."""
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
    """Sample a summary of each of `documents` [R], and return its padded actions, log-probabilities and values.

    `noise` [R, T] is uniform in [0, 1), one number for each step. So a summary depends neither on the others in its
    batch nor on the rank that samples it. `static` needs groups of one size, in the order of the sources.
    """
    actions = torch.full(noise.shape, PAD, device=model.device)
    noise = noise.to(model.device)
    log_probs, values = torch.zeros(2, *actions.shape, device=model.device)
    opening = model.opening
    count = len(documents)
    # The decoder's inputs so far are padded on the left, so that their shape never changes.
    previous = actions.new_tensor(opening[:1] * actions.shape[1] + opening).repeat(count, 1)
    with model.eval().backbone.decoding():
        memory = model.encode(sources)
        if static:
            length = len(opening) + actions.shape[1] - 1
            memory, cache = static.inputs.attend(memory, count // len(sources.ids), length)
        else:
            cache = model.backbone.new_cache()
            memory, _ = model.backbone.attend(memory, documents, cache)
        batch = ActiveBatch(memory, cache, count, model.device, drops_rows=not static)
        forced = actions.new_full((count, memory.spellings.shape[-1] if model.spells_copies else 1), PAD)
        for t in range(actions.shape[1]):
            rows = batch.rows
            before = previous[batch.rows]
            step = static.step if static and t else sample_step  # The first step allocates the cache.
            chosen, log_prob, value = step(
                model, before, batch.memory, cache, noise[rows, t], temperature, value_head, 1 if t else len(opening)
            )
            is_choice = batch.unfinished & (forced[rows, 0] == PAD)
            actions[rows, t] = chosen.masked_fill(~is_choice, PAD)
            log_probs[rows, t] = log_prob * is_choice
            values[rows, t] = value * is_choice
            inputs = torch.where(is_choice[:, None], _inputs_for(model, chosen, before, batch.memory), forced[rows])
            previous[rows] = torch.cat([before[:, 1:], inputs[:, :1].clamp(min=0)], dim=1)
            forced[rows] = pad(inputs[:, 1:], (0, 1), value=PAD)
            if not batch.finish(is_choice & (chosen == model.vocabulary.end_id)):
                break
    if not log_probs.isfinite().all():
        raise ErosError("the policy's probabilities are not finite. Lower learning_rate, or do without fp16.")
    length = int((actions != PAD).sum(1).max())
    unforced = (actions == PAD).argsort(dim=1, stable=True)[:, :length]
    return actions.gather(1, unforced), log_probs.gather(1, unforced), values.gather(1, unforced)


def _inputs_for(model: SpanCopyModel, chosen: Tensor, previous: Tensor, memory: Memory) -> Tensor:
    """Return the decoder's inputs [R, L] for the actions `chosen` [R]: this step's, then those of the forced steps."""
    if not model.spells_copies:
        return chosen[:, None]
    slots = chosen - model.vocabulary.size
    forms = attached_after(previous[:, -2:], model.spacing)[:, -1].long()
    names = memory.spellings[torch.arange(len(chosen), device=chosen.device), slots.clamp(min=0), forms]
    return torch.where(slots[:, None] >= 0, names, pad(chosen[:, None], (0, names.shape[1] - 1), value=PAD))


def inverse_cdf(log_probs: Tensor, noise: Tensor) -> Tensor:
    """Return the first action [N, 1] whose cumulative probability reaches 1 − noise, and never an impossible one."""
    # A GPU sums in parallel, and in fp32 its rounding could lift the sum at an action that adds nothing.
    sums = log_probs.exp().cumsum(1, dtype=torch.float64 if log_probs.is_cuda else None)
    chosen = torch.searchsorted(sums, (1 - noise[:, None]) * sums[:, -1:])
    return chosen.clamp(max=sums.shape[1] - 1)  # A NaN would point past the last action.


def sampling_noise(model: SpanCopyModel, documents: int, group: int, rng: torch.Generator) -> Tensor:
    """Return the random numbers [documents, group, T] that `sample_rollouts` draws by."""
    return torch.rand(documents, group, model.actions_within(model.max_target_length), generator=rng)


def sources_of(documents: Sequence[Prepared], wanted: Tensor, device: torch.device) -> tuple[SourceBatch, Tensor]:
    """Return each of the `wanted` [R] documents once, and for each row the index of its document among those."""
    unique, about = wanted.unique(return_inverse=True)
    sources = SourceBatch.of([documents[at].source for at in unique.tolist()])
    return sources.to(device), moved(about, device)
