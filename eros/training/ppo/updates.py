"""The passes of PPO over one batch of rollouts."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from accelerate import Accelerator
from torch.optim import Optimizer

from eros.data.alignment import Source
from eros.data.batches import SourceBatch
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.losses import policy_loss, value_loss
from eros.training.ppo.policy import Policy
from eros.training.ppo.rollouts import Rollouts
from extraction.errors import ErosError


def update(
    policy: Policy,
    optimizer: Optimizer,
    accelerator: Accelerator,
    sources: Sequence[Source],
    rollouts: Rollouts,
    args: PPOConfig,
) -> dict[str, float]:
    """Returns the means over all minibatches, and `val/ratio_first`."""
    policy.train()
    history = []
    for _ in range(args.num_ppo_epochs):
        for minibatch in split(torch.randperm(len(sources)), args.num_mini_batches):
            stats: Counter[str] = Counter()
            count = int(rollouts.mask[minibatch].sum())
            for part in split(minibatch, args.gradient_accumulation_steps):
                batch = SourceBatch.of([sources[at] for at in part]).to(accelerator.device)
                with accelerator.autocast():
                    terms = _terms(policy, batch, rollouts.rows(part), args)
                # Each part gives its share of the minibatch's mean, so that accumulation changes no result.
                shares = {name: term.sum() / count for name, term in terms.items()}
                accelerator.backward(shares["loss/policy_avg"] + args.vf_coef * shares["loss/value_avg"])
                stats.update({name: share.item() for name, share in shares.items()})
            if not all(map(math.isfinite, stats.values())):
                raise ErosError("the PPO loss is not finite. Lower learning_rate, or scale the rewards down.")
            norm = float(accelerator.clip_grad_norm_(policy.parameters(), args.max_grad_norm or math.inf))
            optimizer.step()
            optimizer.zero_grad()
            history.append({**stats, "grad_norm": norm})
    means = {name: sum(stats[name] for stats in history) / len(history) for name in history[0]}
    return means | {"val/ratio_first": history[0]["val/ratio"]}


def split(rows: torch.Tensor, parts: int) -> Sequence[torch.Tensor]:
    """Parts of near-equal size, none of them empty."""
    return rows.tensor_split(min(parts, len(rows)))


def _terms(policy: Policy, sources: SourceBatch, old: Rollouts, args: PPOConfig) -> dict[str, torch.Tensor]:
    """Each logged term, for every action."""
    log_probs, values = policy(sources, old.actions)
    mask = old.mask
    log_ratio = (log_probs - old.log_probs)[mask]
    ratio = log_ratio.exp()
    policy_losses, policy_clipped = policy_loss(ratio, old.advantages[mask], args.cliprange)
    value_losses, value_clipped = value_loss(values[mask], old.values[mask], old.returns[mask], args.cliprange_value)
    return {
        "loss/policy_avg": policy_losses,
        "loss/value_avg": value_losses,
        "policy/clipfrac_avg": policy_clipped,
        "policy/approxkl_avg": 0.5 * log_ratio**2,
        "val/clipfrac_avg": value_clipped,
        "val/ratio": ratio,
    }
