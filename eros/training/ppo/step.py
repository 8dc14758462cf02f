"""One step of PPO, top to bottom: sample, judge, estimate advantages, update.

Each rank samples and judges its share of the documents. Then all get all the rollouts, so that whitening, the KL
control and every logged number are those that one process would have.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import TrainerState

from eros import distributed
from eros.data.preparation import Prepared
from eros.evaluation.metrics import Scores, mean
from eros.extraction.entity import Extractor
from eros.extraction.matching import distinct
from eros.generation.writing import expand_copies
from eros.rewards.plugin import Reward
from eros.stopping import Signals
from eros.training.engines.ddp import Engine
from eros.training.ppo.advantages import adapted_kl_coef, gae, grpo, kl_shaped_rewards, leave_one_out, rloo, whiten
from eros.training.ppo.checkpoints import PPOState
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.judging import judge
from eros.training.ppo.policy import Policy, Reference
from eros.training.ppo.rollouts import Compared, Rollouts, batch_for, sample
from eros.training.ppo.updates import split, update
from eros.training.summarizer_run import Sample, samples_of


@dataclass(frozen=True)
class Experience:
    """Rollouts on the CPU, with what the rewards made of them."""

    compared: Compared
    samples: list[Sample]
    logged: dict[str, list[float | None]]

    @classmethod
    def joined(cls, parts: Sequence["Experience"]) -> "Experience":
        names = dict.fromkeys(name for part in parts for name in part.logged)
        return cls(
            Compared.joined([part.compared for part in parts]),
            [sample for part in parts for sample in part.samples],
            {name: [value for part in parts for value in part.logged.get(name, ())] for name in names},
        )


@dataclass
class Learner:
    args: PPOConfig
    policy: Policy
    reference: Reference
    rewards: Sequence[Reward]
    extractor: Extractor
    engine: Engine
    signals: Signals
    state: PPOState

    def step(self, documents: Sequence[Prepared], trainer_state: TrainerState) -> tuple[list[Sample], Scores]:
        """`documents` are those of all ranks. Returns the summaries that were sampled, and the numbers to log."""
        args, state = self.args, self.state
        seed = np.random.SeedSequence([args.seed, trainer_state.global_step]).generate_state(1)[0]
        rng = torch.Generator().manual_seed(int(seed))
        draws, mine = self.draws(len(documents), rng), distributed.shard(len(documents))
        with self.engine.whole(), distributed.synchronized_errors(), self.signals.abandonable():
            own = self.experience([documents[at] for at in mine], draws[mine], trainer_state)
        experience = Experience.joined(distributed.gather_object(own))
        compared, summaries = experience.compared, [sample.summary for sample in experience.samples]
        totals = torch.tensor([float(sample.columns["reward"]) for sample in experience.samples])
        unfinished = torch.tensor([float(summary.truncated) for summary in summaries])
        scores = totals - args.missing_eos_penalty * unfinished

        rollouts = self._with_advantages(compared, scores)
        logs = update(self.engine, [row.source for row in documents], rollouts, args, state.kl_coef, rng)

        kl = compared.kl.sum(1).mean().item()
        logs |= {
            "objective/scores": totals.mean().item(),
            "objective/rlhf_reward": scores.mean().item() - state.kl_coef * kl,
            "objective/kl": kl,
            "objective/kl_coef": state.kl_coef,
            "objective/entropy": -compared.log_probs.sum(1).mean().item(),
            "completions/mean_length": compared.mask.sum(1).float().mean().item(),
            "completions/clipped_ratio": unfinished.mean().item(),
            "completions/copies": (compared.actions >= self.policy.model.vocabulary.size).sum(1).float().mean().item(),
            "completions/entities": mean(len(distinct(summary.entities)) for summary in summaries),
            "completions/empty": mean(not summary for summary in summaries),
        }
        state.documents += len(documents)
        if args.target_kl:
            state.kl_coef = adapted_kl_coef(state.kl_coef, kl, args.target_kl, len(summaries), args.horizon)
        return experience.samples, {name: mean(values) for name, values in experience.logged.items()} | logs

    def draws(self, documents: int, rng: torch.Generator, siblings: int | None = None) -> Tensor:
        """A random number for each possible action: [documents, siblings, T]."""
        model = self.policy.model
        shape = documents, siblings or self.args.num_generations, model.actions_within(model.max_target_length)
        return torch.rand(shape, generator=rng)

    def experience(self, documents: Sequence[Prepared], draws: Tensor, trainer_state: TrainerState) -> Experience:
        """Sample, score by the reference, and judge, on this rank alone."""
        model, sources, siblings = self.policy.model, [row.source for row in documents], draws.shape[1]
        rows = torch.arange(len(documents) * siblings)
        with self.engine.autocast():
            sampled = sample(self.policy, *batch_for(sources, rows, siblings, model.device), draws.flatten(0, 1))
            reference = torch.zeros_like(sampled.log_probs)
            # In parts no larger than an update's, so that the same options bound the memory of both.
            for part in split(rows, self.args.num_mini_batches * self.args.gradient_accumulation_steps):
                (batch, about), actions = batch_for(sources, part, siblings, model.device), sampled.rows(part).actions
                reference[part, : actions.shape[1]] = self.reference.log_probs(batch, actions, about)
        written = expand_copies(
            model, self.extractor, [documents[at // siblings] for at in rows], sampled.action_lists()
        )
        judged = judge(self.rewards, written, model.vocabulary, trainer_state)
        compared = Compared(sampled.actions, sampled.log_probs, sampled.values, reference).to("cpu")
        return Experience(compared, samples_of(written, judged.columns), judged.logged)

    def _with_advantages(self, compared: Compared, scores: Tensor) -> Rollouts:
        args, mask, values, kl_coef = self.args, compared.mask, compared.values, self.state.kl_coef
        if args.advantage_estimator == "gae":
            relative = leave_one_out(scores, args.num_generations)
            if self.state.documents == 0:
                values = self._start_values_at(relative.mean().item()) * mask
            rewards = kl_shaped_rewards(relative, compared.kl, mask, kl_coef)
            advantages, returns = gae(rewards, values, mask, args.gamma, args.lam)
            advantages = whiten(advantages, mask)
        elif args.advantage_estimator == "rloo":
            advantages, returns = rloo(scores, compared.kl, args.num_generations, kl_coef)[:, None] * mask, values
        else:
            advantages, returns = grpo(scores, args.num_generations)[:, None] * mask, values
        return Rollouts(compared.actions, compared.log_probs, values, compared.reference_log_probs, advantages, returns)

    def _start_values_at(self, score: float) -> float:
        """A new value head says 0. Left to climb to the rewards' level, it would favor late actions meanwhile."""
        self.engine.fill(self.policy.value_head.bias, score)
        return score


def rows_from(position: int, count: int, size: int, seed: int) -> list[int]:
    """`count` row numbers from an endless stream, in which each epoch is a new shuffle of all `size` rows."""
    epochs = range(position // size, (position + count - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, epoch]).permutation(size) for epoch in epochs])
    return stream[position % size :][:count].tolist()
