"""Chooses the documents of a step, rolls them out, and logs their samples.

Each rank rolls out and scores its share of the documents. Then every rank gets all rollouts, so that whitening, the KL
control and every logged number are those that one process would have.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState

from eros import distributed
from eros.data.preparation import Prepared, Truncation
from eros.evaluation.metrics import Scores, mean, means
from eros.generation.sampler import StaticSteps, sample_rollouts, sampling_noise, sources_of
from eros.training import records, validation
from eros.training.micro_batches import summary_tokens, token_budget
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.policy import Policy, Reference
from eros.training.ppo.scores import penalized, summary_scores, varied_groups
from eros.training.ppo.trajectory import Trajectory
from eros.training.rewards import Sample, completions_of, reward_columns, score_completions
from eros.training.setup import Setup
from eros_extraction.batching import batches_by_length
from eros_extraction.support import distinct

_SHOWN_OF_STEPS = ("objective/scores", "objective/kl", "completions/entities", "completions/mean_length")
SHOWN = (*_SHOWN_OF_STEPS, "eval_reward", *validation.SHOWN, "rewards/*")
_SAMPLES_PER_LOG = 4


def shuffled_rows(position: int, count: int, size: int, seed: int) -> list[int]:
    """Return `count` row numbers from an endless stream, in which each epoch is a new shuffle of all `size` rows."""
    epochs = range(position // size, (position + count - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, epoch]).permutation(size) for epoch in epochs])
    return stream[position % size :][:count].tolist()


def split(rows: Tensor, parts: int) -> Sequence[Tensor]:
    """Return parts of near-equal size, none of them empty."""
    return rows.tensor_split(min(parts, len(rows)))


@dataclass(frozen=True)
class Group:
    """Holds rollouts of one document that are scored in one pass."""

    number: int
    document: Prepared
    trajectory: Trajectory


def collate_groups(device: torch.device, groups: Sequence[Group]) -> dict[str, Any]:
    groups = sorted(groups, key=lambda group: group.number)
    about = torch.cat([torch.full([len(group.trajectory.actions)], at) for at, group in enumerate(groups)])
    sources, about = sources_of([group.document for group in groups], about, device)
    trajectory = Trajectory.concatenate([group.trajectory for group in groups])
    return {"sources": sources, "documents": about, "trajectory": trajectory.to(device)}


def group_tokens(args: PPOConfig, group: Group) -> int:
    return summary_tokens(args, len(group.document.source.ids), int(group.trajectory.mask.sum()))


@dataclass(frozen=True)
class Rollouts:
    documents: list[Prepared]
    trajectory: Trajectory
    samples: list[Sample]
    """There is one sample for each row of `trajectory`."""
    metrics: list[Scores]
    """What plugins gave to `log_metric`."""

    def groups(self, rows: Tensor, max_tokens: float = math.inf) -> list[Group]:
        """Return those sorted `rows` of the trajectory, by document.

        A group that would have more than `max_tokens` actions is split. Its padding counts, since one long sample
        pads the others to its length.
        """
        numbers = rows // (len(self.trajectory.actions) // len(self.documents))
        lengths = self.trajectory.mask.sum(1)
        by_document = {at: rows[numbers == at] for at in numbers.unique().tolist()}
        return [
            Group(at, self.documents[at], self.trajectory[own[sorted(part)]])
            for at, own in by_document.items()
            for part in batches_by_length(lengths[own].tolist(), max_tokens=max_tokens)
        ]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            [document for part in parts for document in part.documents],
            Trajectory.concatenate([part.trajectory for part in parts]),
            [sample for part in parts for sample in part.samples],
            [scores for part in parts for scores in part.metrics],
        )


class RolloutSampler:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.args = setup.args
        self.reference = Reference(setup.model, self.args.temperature, self.args.device)
        self.static: StaticSteps | None = None

    def sample(self, policy: Policy, own: list[Prepared], rng: torch.Generator, state: TrainerState) -> Rollouts:
        """Return the rollouts of all ranks. Each rank gives its `own` documents."""
        counts = distributed.gather_object(len(own))
        shares = sampling_noise(self.setup.model, sum(counts), self.args.num_generations, rng).split(counts)
        with distributed.rank_local():
            rollouts = [self._roll_out(policy, own, shares[distributed.rank()], state)] if own else []
        return Rollouts.concatenate(distributed.gather_list(rollouts))

    def replace_flat_groups(
        self, policy: Policy, found: Rollouts, rng: torch.Generator, state: TrainerState
    ) -> Rollouts:
        """Dynamic sampling (Yu et al., 2025). If no group varies in any round, the first stay, and only KL acts."""
        count = len(found.documents)
        group = self.args.num_generations
        for rounds_left in range(self.args.max_resample_times, -1, -1):
            varied = varied_groups(summary_scores(found.samples, self.setup.rewards, self.args)[0], group)
            if not rounds_left or not (lacking := count - int(varied.sum())):
                break
            drawn = torch.randperm(len(self.setup.train), generator=rng)[:lacking].tolist()
            own = [self.setup.train[drawn[at]] for at in distributed.shard(len(drawn))]
            found = Rollouts.concatenate([found, self.sample(policy, own, rng, state)])
        kept = varied.nonzero()[:, 0] if varied.any() else torch.arange(count)
        rows = (kept[:, None] * group + torch.arange(group)).flatten()
        documents = [found.documents[at] for at in kept]
        return Rollouts(documents, found.trajectory[rows], [found.samples[at] for at in rows], found.metrics)

    def _roll_out(self, policy: Policy, documents: list[Prepared], noise: Tensor, state: TrainerState) -> Rollouts:
        """Sample a group for each document by `noise` [documents, group, T]; score it by the reference and rewards."""
        args = self.args
        model = policy.model
        group = noise.shape[1]
        rows = torch.arange(len(documents) * group)
        static = None
        if args.cache_implementation == "static" and len(documents) == args.per_device_train_batch_size:
            static = self.static = self.static or StaticSteps(model)  # Other sizes would compile anew.
        queued = []
        with args.autocast():
            sources, about = sources_of(documents, rows // group, model.device)
            sampled = sample_rollouts(
                model, sources, about, noise.flatten(0, 1), args.temperature, policy.value_head, static
            )
            trajectory = Trajectory(*sampled, *torch.zeros(3, *sampled[0].shape, device=model.device)).to("cpu")
            lengths = [group_tokens(args, own) for own in Rollouts(documents, trajectory, [], []).groups(rows)]
            groups = rows.view(-1, group)
            fitting = batches_by_length(lengths, max_tokens=token_budget(args, model))
            parts = [groups[sorted(numbers)].flatten() for numbers in fitting]
            for part in parts:
                sources, about = sources_of(documents, part // group, model.device)
                actions = trajectory[part].to(model.device).actions
                queued.append(self.reference.log_probs(model, sources, actions, about))
        # The host tags and rewards while a GPU is still at the reference's pass.
        completions = completions_of(self.setup, [documents[at // group] for at in rows], trajectory.actions)
        samples, metrics = score_completions(self.setup, completions, state)
        for part, log_probs in zip(parts, queued, strict=True):
            trajectory.ref_log_probs[part, : log_probs.shape[1]] = log_probs.cpu()
        return Rollouts(documents, trajectory, samples, metrics)


class SampleLogger(TrainerCallback):
    """Gives the logged numbers of a step's samples, and adds a few of the samples to `samples.jsonl`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.cuts = Truncation.of_documents(setup.model.reading)
        self.unwritten: Sequence[Sample] = ()

    def logs(self, documents: Sequence[Prepared], samples: Sequence[Sample], metrics: Sequence[Scores]) -> Scores:
        """Return the numbers of one step, over all ranks. `metrics` are what plugins gave to `log_metric`."""
        args = self.setup.args
        self.unwritten = samples[:_SAMPLES_PER_LOG]
        if self.setup.is_lazy:  # No cut was counted beforehand, so the first is reported at once.
            was_cut = self.cuts.cut
            for row in documents:
                self.cuts.count(row.example.origin, row.source.tokens_cut, row.source.mentions_cut)
            if not was_cut:
                self.cuts.report()
        logs = means(metrics) | {name: mean(s.columns[name] for s in samples) for name in reward_columns(self.setup)}
        logs["objective/scores"] = logs.pop("reward")
        if (group := args.num_generations) > 1:
            logs["frac_reward_zero_std"] = 1 - varied_groups(penalized(samples, args), group).float().mean().item()
        return logs | {
            "completions/clipped_ratio": mean(sample.summary.truncated for sample in samples),
            "completions/entities": mean(len(distinct(sample.summary.entities)) for sample in samples),
            "completions/empty": mean(not sample.summary for sample in samples),
        }

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "completions/entities" in kwargs["logs"] and distributed.is_main_process():
            records.add_samples(Path(args.output_dir), (sample.line(state, "train") for sample in self.unwritten))

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.cuts.report()
