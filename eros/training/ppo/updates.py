"""The passes of PPO over one batch of rollouts. Every rank has them all, and takes its part of each minibatch."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from eros import distributed
from eros.data.alignment import Source
from eros.evaluation.metrics import Scores, means
from eros.extraction.errors import ErosError
from eros.training.engines.ddp import Engine
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.losses import kl_loss, policy_loss, value_loss
from eros.training.ppo.rollouts import Rollouts, batch_for


def update(
    engine: Engine,
    sources: Sequence[Source],
    rollouts: Rollouts,
    args: PPOConfig,
    kl_coef: float,
    rng: torch.Generator,
) -> Scores:
    """`sources` has one for each document. Returns the means over all minibatches, and `val/ratio_first`."""
    weights = {"loss/policy_avg": 1.0, "loss/value_avg": args.vf_coef, "loss/kl_avg": kl_coef}
    stats, history = Counter[str](), list[Scores]()

    def loss(rows: Tensor, weight: float, policy: nn.Module) -> Tensor:
        old = rollouts.rows(rows).to(engine.device)
        batch, documents = batch_for(sources, rows, args.num_generations, engine.device)
        log_probs, values = policy(batch, old.actions, documents)
        shares = {name: weight * term.sum() for name, term in terms(log_probs, values, old, args).items()}
        stats.update(dict(zip(shares, torch.stack(list(shares.values())).tolist(), strict=True)))
        return torch.stack([weights[name] * share for name, share in shares.items() if name in weights]).sum()

    engine.model.train()
    for minibatch in _minibatches(len(sources), args, rng):
        # Each part gives its share of the minibatch's mean, so that ranks and accumulation change no result.
        weight = 1 / int(rollouts.mask[minibatch].sum())
        turns = min(args.gradient_accumulation_steps, math.ceil(len(minibatch) / distributed.world_size()))
        parts = minibatch.tensor_split(distributed.world_size())[distributed.rank()].tensor_split(turns)
        for turn, part in enumerate(parts, start=1):
            # A rank whose part is empty goes through the motions, so that none waits for it.
            engine.learn(partial(loss, part, weight) if len(part) else partial(loss, minibatch[:1], 0.0), turn == turns)
        everyones = distributed.gather_object(stats)
        totals = {name: sum(part[name] for part in everyones) for name in stats}
        if not all(map(math.isfinite, totals.values())):
            raise ErosError("the PPO loss is not finite. Lower learning_rate, or scale the rewards down.")
        history.append({**totals, "grad_norm": engine.step()})
        stats.clear()
    return means(history) | {"val/ratio_first": history[0]["val/ratio"]}


def terms(log_probs: Tensor, values: Tensor, old: Rollouts, args: PPOConfig) -> dict[str, Tensor]:
    """Each logged term, for every action. Without a critic, values and returns are all 0, and so is their loss."""
    mask = old.mask
    log_ratio = (log_probs - old.log_probs)[mask]
    ratio = log_ratio.exp()
    policy_losses, policy_clipped = policy_loss(ratio, old.advantages[mask], args.cliprange)
    value_losses, value_clipped = value_loss(values[mask], old.values[mask], old.returns[mask], args.cliprange_value)
    found = {
        "loss/policy_avg": policy_losses,
        "loss/value_avg": value_losses,
        "policy/clipfrac_avg": policy_clipped,
        "policy/approxkl_avg": 0.5 * log_ratio**2,
        "val/clipfrac_avg": value_clipped,
        "val/ratio": ratio,
    }
    if args.advantage_estimator == "grpo":
        found["loss/kl_avg"] = kl_loss(log_probs[mask], old.reference_log_probs[mask])
    return found


def split(rows: Tensor, parts: int) -> Sequence[Tensor]:
    """Parts of near-equal size, none of them empty."""
    return rows.tensor_split(min(parts, len(rows)))


def _minibatches(documents: int, args: PPOConfig, rng: torch.Generator) -> Iterator[Tensor]:
    """Siblings stay together, to share an encoder pass. Sorted, most rows go to the rank that sampled them."""
    rows = torch.arange(documents * args.num_generations).view(documents, -1)
    for _ in range(args.num_ppo_epochs):
        shuffled = rows[torch.randperm(documents, generator=rng)].flatten()
        yield from (part.sort().values for part in split(shuffled, args.num_mini_batches))
