"""From a summary's score to an advantage for each of its actions.

Tensors are [B, T] unless said otherwise. `mask` marks the actions, which are padded on the right.
"""

import torch
from torch import Tensor


def leave_one_out(scores: Tensor, group_size: int) -> Tensor:
    """Each score [B] less the mean of the others in its group: the summaries of the same document.

    Much of a score's variance comes from the document. This baseline removes that part, and adds no bias.
    """
    if group_size == 1:
        return scores
    groups = scores.view(-1, group_size)
    return (groups - (groups.sum(1, keepdim=True) - groups) / (group_size - 1)).flatten()


def rloo(scores: Tensor, kl: Tensor, group_size: int, kl_coef: float) -> Tensor:
    """A summary's advantage [B] (Ahmadian et al., 2024): its score less its KL penalty, against its group's."""
    return leave_one_out(scores - kl_coef * kl.sum(1), group_size)


def grpo(scores: Tensor, group_size: int) -> Tensor:
    """A summary's advantage [B] (Shao et al., 2024): its score, standardized within its group. KL is in the loss."""
    groups = scores.view(-1, group_size)
    return ((groups - groups.mean(1, keepdim=True)) / (groups.std(1, keepdim=True) + 1e-4)).flatten()


def group_statistics(values: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each value's [B, K] group, leaving out NaN."""
    groups = values.view(-1, group_size, values.shape[1])
    mean = groups.nanmean(1, keepdim=True)
    count = (~groups.isnan()).sum(1, keepdim=True)
    std = (((groups - mean) ** 2).nansum(1, keepdim=True) / (count - 1)).sqrt()
    return mean.expand_as(groups).flatten(0, 1), std.expand_as(groups).flatten(0, 1)


def kl_shaped_rewards(scores: Tensor, kl: Tensor, mask: Tensor, kl_coef: float) -> Tensor:
    """−kl_coef·(log π − log π_ref) for every action, and the score [B] on the last."""
    last = mask.sum(1, keepdim=True) - 1
    return (-kl_coef * kl * mask).scatter_add(1, last, scores.unsqueeze(1))


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float) -> tuple[Tensor, Tensor]:
    """Advantages A_t = δ_t + γλ·A_{t+1}, where δ_t = r_t + γ·V_{t+1} − V_t; and returns A + V."""
    values = values * mask
    following = torch.cat([values[:, 1:], torch.zeros_like(values[:, :1])], dim=1)
    advantages = rewards * mask + gamma * following - values
    for t in reversed(range(rewards.shape[1] - 1)):
        advantages[:, t] += gamma * lam * advantages[:, t + 1]
    return advantages, advantages + values


def whiten(advantages: Tensor, mask: Tensor) -> Tensor:
    """Mean 0 and variance 1 over the actions. A lone action has nothing to be compared with, and gets 0."""
    real = advantages[mask]
    variance = real.var() if len(real) > 1 else real.new_zeros(())
    return (advantages - real.mean()) * torch.rsqrt(variance + 1e-8) * mask


def adapted_kl_coef(kl_coef: float, kl: float, target: float, rollouts: int, horizon: int) -> float:
    """The proportional controller of Ziegler et al. (2019)."""
    error = min(max(kl / target - 1, -0.2), 0.2)
    return kl_coef * (1 + error * min(1, rollouts / horizon))
