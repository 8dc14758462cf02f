"""One step of PPO, top to bottom: sample, judge, estimate advantages, update."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from torch.optim import Optimizer
from transformers import TrainerState

from eros.data.batches import SourceBatch
from eros.data.preparation import Prepared
from eros.evaluation.metrics import Scores, mean
from eros.inference.writing import Written, spell_out
from eros.training.ppo.advantages import adapted_kl_coef, against_siblings, gae, kl_shaped_rewards, whiten
from eros.training.ppo.checkpoints import PPOState
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.judging import Judged, judge
from eros.training.ppo.policy import Policy, Reference
from eros.training.ppo.rollouts import Rollouts, Sampled, sample
from eros.training.ppo.updates import split, update
from extraction.entity import Extractor
from extraction.matching import distinct
from rewards.plugin import Reward


@dataclass
class Learner:
    args: PPOConfig
    policy: Policy
    reference: Reference
    rewards: Sequence[Reward]
    extractor: Extractor
    optimizer: Optimizer
    accelerator: Accelerator
    state: PPOState

    def step(self, documents: Sequence[Prepared], trainer_state: TrainerState) -> tuple[list[Written], Judged, Scores]:
        """Returns the summaries that were sampled, their rewards, and the numbers to log."""
        args, state, model = self.args, self.state, self.policy.model
        rows = [row for row in documents for _ in range(args.num_generations)]
        sources = [row.source for row in rows]
        with self.accelerator.autocast():
            sampled = sample(self.policy, SourceBatch.of(sources).to(model.device))
            kl = sampled.log_probs - self._reference_log_probs(rows, sampled)
        written = spell_out(model, self.extractor, rows, sampled.action_lists())
        judged = judge(self.rewards, written, model.vocabulary, trainer_state)
        unfinished = kl.new_tensor([item.summary.truncated for item in written])
        scores = kl.new_tensor(judged.totals) - args.missing_eos_penalty * unfinished

        mask, values, relative = sampled.mask, sampled.values, against_siblings(scores, args.num_generations)
        if state.documents == 0:
            values = self._start_values_at(relative.mean()) * mask
        rewards = kl_shaped_rewards(relative, kl, mask, state.kl_coef)
        advantages, returns = gae(rewards, values, mask, args.gamma, args.lam)
        rollouts = Rollouts(sampled.actions, sampled.log_probs, values, whiten(advantages, mask), returns)
        logs = update(self.policy, self.optimizer, self.accelerator, sources, rollouts, args)

        logs |= {
            "objective/scores": float(np.mean(judged.totals)),
            "objective/rlhf_reward": (scores - state.kl_coef * kl.sum(1)).mean().item(),
            "objective/kl": kl.sum(1).mean().item(),
            "objective/kl_coef": state.kl_coef,
            "objective/entropy": -sampled.log_probs.sum(1).mean().item(),
            "completions/mean_length": mask.sum(1).float().mean().item(),
            "completions/clipped_ratio": unfinished.mean().item(),
            "completions/copies": (sampled.actions >= model.vocabulary.size).sum(1).float().mean().item(),
            "completions/entities": mean(len(distinct(item.summary.entities)) for item in written) or 0.0,
            "completions/empty": mean(not item.summary for item in written) or 0.0,
        }
        state.documents += len(documents)
        if args.target_kl:
            state.kl_coef = adapted_kl_coef(
                state.kl_coef, logs["objective/kl"], args.target_kl, len(rows), args.horizon
            )
        return written, judged, {**judged.means, **logs}

    def _reference_log_probs(self, rows: Sequence[Prepared], sampled: Sampled) -> torch.Tensor:
        """In parts no larger than an update's, so that the same options bound the memory of both."""
        log_probs = torch.zeros_like(sampled.log_probs)
        for part in split(torch.arange(len(rows)), self.args.num_mini_batches * self.args.gradient_accumulation_steps):
            sources = SourceBatch.of([rows[at].source for at in part]).to(log_probs.device)
            actions = sampled.rows(part).actions
            log_probs[part, : actions.shape[1]] = self.reference.log_probs(sources, actions)
        return log_probs

    @torch.no_grad()
    def _start_values_at(self, score: torch.Tensor) -> torch.Tensor:
        """A new value head says 0. Left to climb to the rewards' level, it would favour late actions meanwhile."""
        return self.policy.value_head.bias.fill_(score).detach().clone()


def rows_from(position: int, count: int, size: int, seed: int) -> list[int]:
    """`count` row numbers from an endless stream, in which each epoch is a new shuffle of all `size` rows."""
    epochs = range(position // size, (position + count - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, epoch]).permutation(size) for epoch in epochs])
    return stream[position % size :][:count].tolist()
