"""The SpanCopy head (Xiao and Carenini, 2022), and our mixture form of it.

N is decoding positions, V the vocabulary, E copy candidates, D the model's width. The equations run in fp32.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, logsigmoid

from eros.data.batches import SourceBatch

IMPOSSIBLE = -1e9
"""This is the logit of an action that cannot be taken. At 0, results depend on the batch. At −inf, entropy is NaN."""
_WRITTEN = -2.0
"""A new head adds this to the logit of a name that the summary has already."""


def paper_head(o_g: Tensor, o_c: Tensor, gate: Tensor, present: Tensor, relevance: Tensor | None) -> Tensor:
    """Return log softmax([(1 − p)·o_g, p·gr·o_c]), with p = σ(gate) and gr = σ(relevance).

    `o_g` is [N, V], `gate` [N, 1], and the rest [N, E]. Returns [N, V + E].
    """
    if relevance is not None:
        o_c = o_c * relevance.sigmoid()
    copies = (gate.sigmoid() * o_c).masked_fill(~present, IMPOSSIBLE)
    return torch.cat([(-gate).sigmoid() * o_g, copies], dim=-1).log_softmax(-1)


def mixture_head(o_g: Tensor, o_c: Tensor, gate: Tensor, present: Tensor, informed: bool) -> Tensor:
    """Return log [(1 − p)·softmax(o_g), p·softmax(o_c)], with p = σ(gate), or 0 where there is nothing to copy.

    Shapes as in `paper_head`, and `o_g` is normalized. An `informed` gate adds log Σ exp(o_c). Since `o_c` holds the
    log-probability of each entity's first token, that is how much the model wants any of these names.
    """
    o_c = o_c.masked_fill(~present, IMPOSSIBLE)
    if informed:
        gate = gate + o_c.logsumexp(-1, keepdim=True)
    copies = logsigmoid(gate) + o_c.log_softmax(-1)
    tokens = logsigmoid(-gate) * present.any(-1, keepdim=True) + o_g
    return torch.cat([tokens, copies.masked_fill(~present, IMPOSSIBLE)], dim=-1)


def normalized(states: Tensor) -> Tensor:
    """Scale states to unit variance, so that one learning rate suits BART's large states and T5's small ones."""
    return layer_norm(states.float(), states.shape[-1:])


def entity_vectors(states: Tensor, sources: SourceBatch) -> Tensor:
    """Return e [B, E, D], the mean of the encoder's states over each candidate's mentions."""
    slots = torch.arange(sources.spellings.shape[1], device=states.device)
    member = (sources.mention_slots.unsqueeze(1) == slots.view(1, -1, 1)).float()
    mentions = states.take_along_dim(sources.mention_positions.clamp(min=0).unsqueeze(-1), dim=1)
    return member @ mentions.float() / member.sum(-1, keepdim=True).clamp(min=1)


class Float32Linear(nn.Linear):
    """Computes in fp32, even when FSDP or DeepSpeed hands the layer its weights in half precision."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight.float(), self.bias.float())


class Choices(NamedTuple):
    """Holds all that the next action depends on, at N positions. Without a copy head, only `hidden` is set."""

    hidden: Any
    after_copy: Any = None
    o_c: Any = None
    gate: Any = None
    first_tokens: Any = None
    present: Any = None
    relevance: Any = None


class CopyHead(nn.Module, ABC):
    """Holds Q, K, the gate and, optionally, Global Relevance."""

    spells: ClassVar[bool]
    """If true, the decoder reads a copy's tokens as forced steps. If not, it reads the mean of their embeddings."""

    def __init__(self, width: int, relevance: bool) -> None:
        super().__init__()
        # Last layers start at zero, so that a new head leaves the pretrained model almost as it was.
        self.query = _mlp(width, width, width)
        self.key = Float32Linear(width, width)
        self.gate = _mlp(width, width // 4, 1, bias=-2.0)
        self.relevance = _mlp(width, width // 4, 1) if relevance else None

    def entities(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return K(e) [B, E, D] and the logit of gr [B, E], for the entity vectors e [B, E, D]."""
        vectors = normalized(vectors)
        return self.key(vectors), None if self.relevance is None else self.relevance(vectors).squeeze(-1)

    def forward(self, hidden: Tensor, keys: Tensor, written: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return o_c = Q(h)·K(e) / √D [B, T, E] and the gate's logit [B, T, 1], for the states h [B, T, D].

        Where a name is `written` [B, T, E], 1 is added to each coordinate of e. Normalizing left that direction free.
        """
        hidden = normalized(hidden)
        queries = self.query(hidden) / math.sqrt(keys.shape[-1])
        o_c = queries @ keys.mT
        if written is not None:
            at_zero, at_one = self.key(torch.arange(2.0, device=keys.device)[:, None].expand(-1, keys.shape[-1]))
            o_c = o_c + written * (queries @ (at_one - at_zero)[:, None] + _WRITTEN)
        return o_c, self.gate(hidden)

    @abstractmethod
    def log_probs(self, o_g: Tensor, at: Choices, informed: bool) -> Tensor:
        """Turn the backbone's logits [N, V] into the log-probabilities [N, V + E] of tokens and copies."""


class PaperHead(CopyHead):
    spells = False

    def log_probs(self, o_g: Tensor, at: Choices, informed: bool) -> Tensor:
        return paper_head(o_g, at.o_c, at.gate, at.present, at.relevance)


class MixtureHead(CopyHead):
    spells = True

    def log_probs(self, o_g: Tensor, at: Choices, informed: bool) -> Tensor:
        o_g = o_g.log_softmax(-1)
        o_c = at.o_c + o_g.gather(1, at.first_tokens)
        if at.relevance is not None:
            o_c = o_c + logsigmoid(at.relevance)
        return mixture_head(o_g, o_c, at.gate, at.present, informed)


COPY_HEADS: dict[str, type[CopyHead] | None] = {"mixture": MixtureHead, "paper": PaperHead, "none": None}
"""The keys are the values of the option `copy_head`, which `eros.json` stores too."""


def _mlp(width: int, inner: int, out: int, bias: float = 0.0) -> nn.Sequential:
    last = Float32Linear(inner, out)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(Float32Linear(width, inner), nn.GELU(), last)
