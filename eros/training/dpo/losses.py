"""DPO (Rafailov et al., 2023) and its variants, under TRL's names.

Tensors are [2, B]: the chosen summaries, then the rejected. A log-probability is summed over a summary's actions.
"""

from torch import Tensor
from torch.nn.functional import logsigmoid

LOSS_TYPES = ("sigmoid", "hinge", "ipo", "sft")


def preference_loss(kind: str, log_ratios: Tensor, lengths: Tensor, beta: float) -> Tensor:
    """Each pair's loss [B], from log π − log π_ref."""
    if kind == "ipo":
        chosen, rejected = log_ratios / lengths
        return (chosen - rejected - 1 / (2 * beta)) ** 2
    margin = beta * (log_ratios[0] - log_ratios[1])
    return (1 - margin).relu() if kind == "hinge" else -logsigmoid(margin)


def dpo_loss(
    kinds: list[str],
    weights: list[float] | None,
    log_probs: Tensor,
    reference: Tensor,
    lengths: Tensor,
    beta: float,
    counts: Tensor,
) -> Tensor:
    """These pairs' share of the loss of an update that has `counts`: its pairs, and their chosen summaries' actions."""
    loss = log_probs.new_zeros(())
    for kind, weight in zip(kinds, weights or [1.0] * len(kinds), strict=True):
        if kind == "sft":
            loss = loss - weight * log_probs[0].sum() / counts[1]
        else:
            loss = loss + weight * preference_loss(kind, log_probs - reference, lengths, beta).sum() / counts[0]
    return loss
