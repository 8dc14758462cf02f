"""Turns the rewards of a step's samples into scores, and assigns credit to the actions that earned them.

Each document's group of samples is side by side.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from eros.training.ppo.advantages import group_statistics, leave_one_out
from eros.training.ppo.config import PPOConfig
from eros.training.rewards import Sample
from eros_rewards.plugin import Reward


def summary_scores(samples: Sequence[Sample], rewards: Sequence[Reward], args: PPOConfig) -> tuple[Tensor, Tensor]:
    """Return each sample's score [B], and what one point of each reward adds to it [B, rewards]."""
    worth = torch.tensor([reward.weight for reward in rewards]).expand(len(samples), -1)
    if args.multi_objective_aggregation == "normalize_then_sum":
        values = _values(samples, rewards)
        mean, std = group_statistics(values, args.num_generations)
        worth = (worth / (std + 1e-4)).nan_to_num(0)
        return penalized(samples, args, ((values - mean) * worth).nansum(1)), worth
    return penalized(samples, args), worth


def penalized(samples: Sequence[Sample], args: PPOConfig, totals: Tensor | None = None) -> Tensor:
    """Return `totals` [B], or else the rewards' weighted sums, less the penalty for being cut off."""
    totals = torch.tensor([float(sample.columns["reward"]) for sample in samples]) if totals is None else totals
    return totals - args.missing_eos_penalty * torch.tensor([float(s.summary.truncated) for s in samples])


def credit(samples: Sequence[Sample], rewards: Sequence[Reward], worth: Tensor, mask: Tensor, group: int) -> Tensor:
    """Return rewards [B, T] that sum to 0 in each row, and so move a penalty from the last action to those at fault.

    A penalty is moved only up to the gap between the sample's reward and the mean of its group's other samples. Moving
    all of it would leave the actions after a fault with more than their peers get, and so teach a false sentence's
    ending. Paying it back evenly to all actions would teach the words that are never penalized.
    """
    moved = torch.zeros(mask.shape)
    values = _values(samples, rewards).nan_to_num(0)
    for column, reward in enumerate(rewards):
        shortfalls = -leave_one_out(values[:, column].contiguous(), group) if group > 1 else None
        for row, sample in enumerate(samples):
            parts = sample.credit.get(reward.name, ())
            penalty = -sum(part for _, part in parts)
            share = 1.0 if shortfalls is None or penalty <= 0 else float((shortfalls[row] / penalty).clamp(0, 1))
            for action, part in parts:
                moved[row, action] += worth[row, column] * part * share
    return moved.scatter_add(1, mask.sum(1, keepdim=True) - 1, -moved.sum(1, keepdim=True))


def varied_groups(scores: Tensor, group_size: int) -> Tensor:
    """Return for each group whether its scores [B] differ. A group of equal scores has nothing to teach."""
    groups = scores.view(-1, group_size)
    return groups.amax(1) - groups.amin(1) > 1e-6


def _values(samples: Sequence[Sample], rewards: Sequence[Reward]) -> Tensor:
    """Return the rewards [B, rewards], with NaN for None."""
    rows = ([sample.columns[f"rewards/{reward.name}"] for reward in rewards] for sample in samples)
    return torch.tensor([[torch.nan if value is None else value for value in row] for row in rows])
