"""Stage one's loss: (1 − β)·[λ·CE + (1 − λ)·(TP + α·UL)] + β·BCE(gr).

B is the rows, T actions, K the penalty's entities, P an entity's places, E copy candidates.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from eros.data.batches import PAD, TargetBatch

_NEARLY_CERTAIN = 1 - 1e-6


def entity_penalty(log_probs: Tensor, starts: Tensor, ends: Tensor, reduction: str = "mean") -> Tensor:
    """TP [B]: for each entity, the probability that it is written at none of its places.

    `log_probs` [B, T] are the labels' under teacher forcing. A place [B, K, P] runs from its start to its end.
    """
    before = pad(log_probs.cumsum(1), (1, 0))
    at_end, at_start = (before.gather(1, at.clamp(min=0).flatten(1)).view_as(at) for at in (ends, starts))
    missed = torch.where(starts != PAD, -torch.expm1(at_end - at_start), 1.0).prod(-1)
    present = starts[..., 0] != PAD
    total = (missed * present).sum(1)
    return total / present.sum(1).clamp(min=1) if reduction == "mean" else total


def unlikelihood(negative_mass: Tensor, log_probs: Tensor, negatives: Tensor, targets: TargetBatch) -> Tensor:
    """UL [B]: Σ −log(1 − the probability of beginning a name or a number that the source lacks).

    That is the unlikelihood of Welleck et al. (2020), over all of a row's `negatives` [B, V] at once. `negative_mass`
    [B, T] leaves out the label, which is a negative too only where it is not trained.
    """
    labels = targets.actions
    is_token = (labels != PAD) & (labels < negatives.shape[1])
    invented = negatives.gather(1, labels * is_token) & is_token & ~targets.trained
    return -torch.log1p(-(negative_mass + log_probs.exp() * invented).clamp(max=_NEARLY_CERTAIN)).sum(1)


def relevance_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """BCE(gr), summed over the candidates [B, E]."""
    real = labels != PAD
    return binary_cross_entropy_with_logits(logits[real], labels[real].float(), reduction="sum")


def sft_loss(ce: Tensor, penalty: Tensor, bce: Tensor | None, ce_weight: float, relevance_weight: float) -> Tensor:
    loss = ce_weight * ce + (1 - ce_weight) * penalty
    return loss if bce is None else (1 - relevance_weight) * loss + relevance_weight * bce
