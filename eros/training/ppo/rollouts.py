"""Which documents a step takes, and their rollouts.

Each rank rolls out and scores its share of the documents. Then all get the whole, so that whitening, the KL control
and every logged number are those that one process would have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import TrainerState

from eros import distributed
from eros.data.preparation import Prepared
from eros.evaluation.metrics import Scores
from eros.generation.sampler import StaticSteps, sample_rollouts
from eros.training.micro_batches import summary_tokens, token_budget
from eros.training.ppo.policy import Policy, Reference
from eros.training.ppo.scores import summary_scores, varied_groups
from eros.training.ppo.trajectory import Trajectory
from eros.training.precision import autocast
from eros.training.rewards import RewardTask, sources_of
from eros.training.summarizer import Sample
from eros_extraction.batching import batches_by_length


def shuffled_rows(position: int, count: int, size: int, seed: int) -> list[int]:
    """`count` row numbers from an endless stream, in which each epoch is a new shuffle of all `size` rows."""
    epochs = range(position // size, (position + count - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, epoch]).permutation(size) for epoch in epochs])
    return stream[position % size :][:count].tolist()


def split(rows: Tensor, parts: int) -> Sequence[Tensor]:
    """Parts of near-equal size, none of them empty."""
    return rows.tensor_split(min(parts, len(rows)))


def by_document(rows: Tensor, group: int) -> Sequence[Tensor]:
    """Sorted `rows`, in a part for each document."""
    return rows.split((rows // group).unique(return_counts=True)[1].tolist())


@dataclass(frozen=True)
class Rollouts:
    documents: list[Prepared]
    trajectory: Trajectory
    samples: list[Sample]
    """One for each row of `trajectory`."""
    metrics: list[Scores]
    """What plugins gave to `log_metric`."""

    def collate(self, args: Any, groups: Sequence[Tensor]) -> dict[str, Any]:
        """The policy's inputs for those rows of `trajectory`, which come by document."""
        rows = torch.cat(list(groups)).sort().values
        sources, about = sources_of(self.documents, rows // args.num_generations, args.device)
        return {"sources": sources, "documents": about, "trajectory": self.trajectory[rows].to(args.device)}

    def tokens(self, args: Any, rows: Tensor) -> int:
        """Of those `rows`, which are about one document."""
        source = self.documents[int(rows[0]) // args.num_generations].source
        return summary_tokens(args, len(source.ids), int(self.trajectory.mask[rows].sum()))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            [document for part in parts for document in part.documents],
            Trajectory.concatenate([part.trajectory for part in parts]),
            [sample for part in parts for sample in part.samples],
            [scores for part in parts for scores in part.metrics],
        )


class RolloutSampler:
    def __init__(self, task: RewardTask) -> None:
        self.task = task
        self.args = task.args
        self.reference = Reference(task.model, self.args.temperature, self.args.device)
        self.static: StaticSteps | None = None

    def sample(self, policy: Policy, own: list[Prepared], rng: torch.Generator, state: TrainerState) -> Rollouts:
        """Those of all ranks, of which each gives its `own` documents."""
        counts = distributed.gather_object(len(own))
        noise = self.task.noise(sum(counts), self.args.num_generations, rng).split(counts)[distributed.rank()]
        with distributed.alone():
            rollouts = [self._roll_out(policy, own, noise, state)] if own else []
        return Rollouts.concatenate(distributed.gather_list(rollouts))

    def replace_flat_groups(
        self, policy: Policy, found: Rollouts, rng: torch.Generator, state: TrainerState
    ) -> Rollouts:
        """Dynamic sampling (Yu et al., 2025). If no group varies in any round, the first stay, and only KL acts."""
        count = len(found.documents)
        group = self.args.num_generations
        for rounds_left in range(self.args.max_resample_times, -1, -1):
            varied = varied_groups(summary_scores(found.samples, self.task.rewards, self.args)[0], group)
            if not rounds_left or not (lacking := count - int(varied.sum())):
                break
            drawn = torch.randperm(len(self.task.train_dataset), generator=rng)[:lacking].tolist()
            own = [self.task.train_dataset[drawn[at]] for at in distributed.shard(len(drawn))]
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
        with autocast(args):
            sources, about = sources_of(documents, rows // group, model.device)
            sampled = sample_rollouts(
                model, sources, about, noise.flatten(0, 1), args.temperature, policy.value_head, static
            )
            trajectory = Trajectory(*sampled, *torch.zeros(3, *sampled[0].shape, device=model.device)).to("cpu")
            drafts = Rollouts(documents, trajectory, [], [])
            groups = rows.view(-1, group)
            fitting = batches_by_length(
                [drafts.tokens(args, own) for own in groups], max_tokens=token_budget(args, model)
            )
            parts = [groups[sorted(numbers)].flatten() for numbers in fitting]
            for part in parts:
                sources, about = sources_of(documents, part // group, model.device)
                actions = trajectory[part].to(model.device).actions
                queued.append(self.reference.log_probs(model, sources, actions, about))
        # The host tags and rewards while a GPU is still at the reference's pass.
        completions = self.task.completions([documents[at // group] for at in rows], trajectory.actions)
        samples, metrics = self.task.score(completions, state)
        for part, log_probs in zip(parts, queued, strict=True):
            trajectory.ref_log_probs[part, : log_probs.shape[1]] = log_probs.cpu()
        return Rollouts(documents, trajectory, samples, metrics)
