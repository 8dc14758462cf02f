"""The SpanCopy head (Xiao and Carenini, 2022), and our mixture form of it.

N is decoding positions, V the vocabulary, E copy candidates, D the model's width. The equations run in fp32.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, logsigmoid

from eros.data.batches import SourceBatch

IMPOSSIBLE = -1e9
"""The logit of an action that cannot be taken. At 0 results depend on the batch; at −inf entropy is NaN."""


def paper_head(o_g: Tensor, o_c: Tensor, gate: Tensor, present: Tensor, relevance: Tensor | None) -> Tensor:
    """log softmax([(1 − p)·o_g, p·gr·o_c]), with p = σ(gate) and gr = σ(relevance).

    `o_g` is [N, V], `gate` [N, 1], and the rest [N, E]. Returns [N, V + E].
    """
    if relevance is not None:
        o_c = o_c * relevance.sigmoid()
    copies = (gate.sigmoid() * o_c).masked_fill(~present, IMPOSSIBLE)
    return torch.cat([(-gate).sigmoid() * o_g, copies], dim=-1).log_softmax(-1)


def mixture_head(o_g: Tensor, o_c: Tensor, gate: Tensor, present: Tensor, relevance: Tensor | None) -> Tensor:
    """log [(1 − p)·softmax(o_g), p·softmax(o_c + log gr)], with p = 0 where there is nothing to copy.

    Shapes as in `paper_head`. `o_c` already holds the vocabulary logit of each entity's first token.
    """
    if relevance is not None:
        o_c = o_c + logsigmoid(relevance)
    copies = logsigmoid(gate) + o_c.masked_fill(~present, IMPOSSIBLE).log_softmax(-1)
    tokens = logsigmoid(-gate) * present.any(-1, keepdim=True) + o_g.log_softmax(-1)
    return torch.cat([tokens, copies.masked_fill(~present, IMPOSSIBLE)], dim=-1)


def normalized(states: Tensor) -> Tensor:
    """States of unit variance, so that one learning rate suits BART's large ones and T5's small ones."""
    return layer_norm(states.float(), states.shape[-1:])


def entity_vectors(states: Tensor, sources: SourceBatch) -> Tensor:
    """e [B, E, D]: the mean of the encoder's states over each candidate's mentions."""
    slots = torch.arange(sources.entity_tokens.shape[1], device=states.device)
    member = (sources.mention_slots.unsqueeze(1) == slots.view(1, -1, 1)).float()
    mentions = states.take_along_dim(sources.mention_positions.clamp(min=0).unsqueeze(-1), dim=1)
    return member @ mentions.float() / member.sum(-1, keepdim=True).clamp(min=1)


class Choices(NamedTuple):
    """All that the next action depends on, at N positions. Without a copy head, that is the hidden state alone."""

    hidden: Any
    after_copy: Any = None
    o_c: Any = None
    gate: Any = None
    first_tokens: Any = None
    present: Any = None
    relevance: Any = None


class CopyHead(nn.Module, ABC):
    """Q, K, the gate and, optionally, Global Relevance."""

    def __init__(self, width: int, relevance: bool) -> None:
        super().__init__()
        # Last layers start at zero, so that a new head leaves the pretrained model almost as it was.
        self.query = _mlp(width, width, width)
        self.key = nn.Linear(width, width)
        self.gate = _mlp(width, width // 4, 1, bias=-2.0)
        self.relevance = _mlp(width, width // 4, 1) if relevance else None

    def entities(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        """From e [B, E, D] to K(e) [B, E, D] and the logit of gr [B, E]."""
        vectors = normalized(vectors)
        return self.key(vectors), None if self.relevance is None else self.relevance(vectors).squeeze(-1)

    def forward(self, hidden: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """From h [B, T, D] to o_c = Q(h)·K(e) / √D [B, T, E] and the gate's logit [B, T, 1]."""
        hidden = normalized(hidden)
        return self.query(hidden) @ keys.mT / math.sqrt(keys.shape[-1]), self.gate(hidden)

    @abstractmethod
    def log_probs(self, o_g: Tensor, at: Choices) -> Tensor:
        """From the backbone's logits [N, V] to the log-probabilities [N, V + E] of tokens and copies."""


class PaperHead(CopyHead):
    def log_probs(self, o_g: Tensor, at: Choices) -> Tensor:
        return paper_head(o_g, at.o_c, at.gate, at.present, at.relevance)


class MixtureHead(CopyHead):
    def log_probs(self, o_g: Tensor, at: Choices) -> Tensor:
        first = o_g.gather(1, at.first_tokens.flatten(1)).view_as(at.first_tokens).amax(-1)
        return mixture_head(o_g, at.o_c + first, at.gate, at.present, at.relevance)


COPY_HEADS: dict[str, type[CopyHead] | None] = {"mixture": MixtureHead, "paper": PaperHead, "none": None}
"""By the name that the option `copy_head` and `eros.json` give."""


def _mlp(width: int, inner: int, out: int, bias: float = 0.0) -> nn.Sequential:
    last = nn.Linear(inner, out)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(nn.Linear(width, inner), nn.GELU(), last)
