"""PPO's clipped losses, for each action. Each also says which actions were clipped."""

import torch
from torch import Tensor


def policy_loss(ratio: Tensor, advantages: Tensor, cliprange: float) -> tuple[Tensor, Tensor]:
    """max(−A·ratio, −A·clip(ratio, 1 ± ε))."""
    free, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - cliprange, 1 + cliprange)
    return torch.maximum(free, clipped), clipped > free


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, cliprange: float) -> tuple[Tensor, Tensor]:
    """½·max((V − R)², (clip(V, V_old ± ε) − R)²)."""
    near = values.clamp(old_values - cliprange, old_values + cliprange)
    free, clipped = (values - returns) ** 2, (near - returns) ** 2
    return 0.5 * torch.maximum(free, clipped), clipped > free


def kl_loss(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """GRPO's estimate of KL, which is never negative: r − log r − 1, for r = π_ref / π."""
    log_r = (reference_log_probs - log_probs).clamp(max=20)  # Beyond that, its gradient would overflow.
    return log_r.exp() - log_r - 1
