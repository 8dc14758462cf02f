"""PPO's clipped losses, for each action. Each also says which actions were clipped."""

import torch
from torch import Tensor

from eros.training.ppo.config import PPOConfig
from eros.training.ppo.trajectory import Trajectory


def policy_loss(ratio: Tensor, advantages: Tensor, cliprange: float) -> tuple[Tensor, Tensor]:
    """max(−A·ratio, −A·clip(ratio, 1 ± ε))."""
    free = -advantages * ratio
    clipped = -advantages * ratio.clamp(1 - cliprange, 1 + cliprange)
    return torch.maximum(free, clipped), clipped > free


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, cliprange: float) -> tuple[Tensor, Tensor]:
    """½·max((V − R)², (clip(V, V_old ± ε) − R)²)."""
    near = values.clamp(old_values - cliprange, old_values + cliprange)
    free = (values - returns) ** 2
    clipped = (near - returns) ** 2
    return 0.5 * torch.maximum(free, clipped), clipped > free


def kl_loss(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """GRPO's estimate of KL, which is never negative: r − log r − 1, for r = π_ref / π."""
    log_r = (reference_log_probs - log_probs).clamp(max=20)  # Beyond that, its gradient would overflow.
    return log_r.exp() - log_r - 1


def loss_terms(log_probs: Tensor, values: Tensor, old: Trajectory, args: PPOConfig) -> dict[str, Tensor]:
    """Each logged term [R, T], 0 at padding. Without a critic, values and returns are all 0, and so is their loss."""
    log_ratio = log_probs - old.log_probs
    ratio = log_ratio.exp()
    policy_losses, policy_clipped = policy_loss(ratio, old.advantages, args.cliprange)
    value_losses, value_clipped = value_loss(values, old.values, old.returns, args.cliprange_value)
    terms = {
        "loss/policy_avg": policy_losses,
        "loss/value_avg": value_losses,
        "policy/clipfrac_avg": policy_clipped,
        "policy/approxkl_avg": 0.5 * log_ratio**2,
        "val/clipfrac_avg": value_clipped,
        "val/ratio": ratio,
    }
    if args.advantage_estimator == "grpo":
        terms["loss/kl_avg"] = kl_loss(log_probs, old.ref_log_probs)
    return {name: term * old.mask for name, term in terms.items()}  # Indexing by the mask would wait for the device.
