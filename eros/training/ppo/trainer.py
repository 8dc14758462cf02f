"""Stage two. `PPOTrainer._step` is the algorithm: rollout, rewards, advantages, update.

Each rank rolls out and scores its share of the documents. Then all get the whole trajectory, so that whitening, the KL
control and every logged number are those that one process would have.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from peft import LoraConfig
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase, TrainerCallback, TrainerState
from transformers.trainer_utils import TrainOutput

from eros import distributed
from eros.data.batches import PAD, SourceBatch, Tensors
from eros.data.examples import Examples
from eros.data.preparation import Prepared
from eros.data.prepared_dataset import PreparedDataset
from eros.data.tables import json_line
from eros.evaluation.metrics import Scores, mean, means
from eros.evaluation.scoring import reward_inputs
from eros.extraction.matching import distinct
from eros.generation.sampler import sample_rollouts
from eros.generation.summary import Completion, expand_copies
from eros.rewards.plugin import RewardSpec, load_rewards
from eros.rewards.scoring import score
from eros.terminal import log
from eros.training.base import ComputeMetrics
from eros.training.callbacks import validations
from eros.training.inputs import Rows
from eros.training.ppo import checkpoints
from eros.training.ppo.advantages import adapted_kl_coef, gae, grpo, kl_shaped_rewards, leave_one_out, rloo, whiten
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.losses import kl_loss, policy_loss, value_loss
from eros.training.ppo.monitor import PPOMonitor, compare_with_start
from eros.training.ppo.policy import Policy, ReferenceModel
from eros.training.summarizer import SHOWN, Model, Sample, SummarizerTrainer

_SHOWN = ("objective/scores", "objective/kl", "completions/entities", "completions/mean_length", "eval_reward")


@dataclass(frozen=True)
class Trajectory(Tensors):
    """Rollouts, with each document's group side by side. All are [R, T], padded with 0, and actions with `PAD`."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    ref_log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    @property
    def mask(self) -> Tensor:
        return self.actions != PAD

    @property
    def kl(self) -> Tensor:
        return self.log_probs - self.ref_log_probs

    def __getitem__(self, rows: Tensor) -> Self:
        """Those rows, without the padding that only others needed."""
        length = int(self.mask[rows].sum(1).max())
        return type(self)(*(getattr(self, f.name)[rows, :length] for f in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        rows = {f.name: [row for part in parts for row in getattr(part, f.name)] for f in fields(cls)}
        return cls(*(pad_sequence(rows[name], True, PAD if name == "actions" else 0) for name in rows))


class PPOTrainer(SummarizerTrainer):
    """Trains by PPO over tokens and copies, and leaves the model in `args.output_dir`.

    `reward_funcs` takes functions in TRL's convention, names as in `args.rewards`, or
    `{"name": function, "weight": 0.5}`. The other arguments are as in `SFTTrainer`.
    Raises ErosError for bad input, and for a reward that fails.
    """

    args: PPOConfig
    _stage, _shown = "PPO", (*_SHOWN, *SHOWN)

    def __init__(
        self,
        model: Model | None = None,
        reward_funcs: Sequence[RewardSpec] | RewardSpec | None = None,
        args: PPOConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: LoraConfig | None = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        compute_metrics: ComputeMetrics | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **unknown: Any,
    ) -> None:
        self._read_inputs(args or PPOConfig(), model, (train_dataset, eval_dataset), unknown)
        args = self.args
        specs: Any = args.rewards if reward_funcs is None else reward_funcs
        args.rewards, self._rewards = specs, load_rewards(specs, args.entity_beta)
        needing = ", ".join(reward.name for reward in self._rewards if reward.needs_references)
        why = needing and f"References are needed by {needing}; --rewards src_p needs none."
        self._load_start(model, processing_class, why)
        self._reward_names = ["reward", *(f"rewards/{reward.name}" for reward in self._rewards)]
        if compute_metrics is None:
            self._check_best_metric(self._reward_names)
        if args.num_mini_batches > self.get_total_train_batch_size() * args.num_generations:
            log.warning("num_mini_batches is above the number of rollouts per step, so each is a minibatch.")
        self._choose_trained_weights(peft_config)
        arguments: dict[str, Any] = self._datasets() | {"compute_metrics": compute_metrics, "optimizers": optimizers}
        self.train_dataset = arguments["train_dataset"]

        self._policy = Policy(self.model, args.temperature, critic=args.advantage_estimator == "gae")
        self._place_model(self._policy, self.model.backbone.pretrained)
        self._reference = ReferenceModel(self.model, args.temperature)
        self._ppo_state = checkpoints.PPOState(args.kl_coef, self._reference.fingerprint)
        self.state = TrainerState(max_steps=(steps := args.max_steps if args.max_steps > 0 else self._steps_left(0)))
        with distributed.synchronized_errors():  # A broken reward should fail before anything is written.
            trial = self.train_dataset[:2]
            self._score(self._rollout(trial, self._noise(len(trial), 1, torch.Generator().manual_seed(args.seed)))[1])
        super().__init__([PPOMonitor(), *(callbacks or ())], optimizer_cls_and_kwargs, **arguments)
        self.state.max_steps = steps

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        args, state, count = self.args, self._ppo_state, self.get_total_train_batch_size()
        self._seed(distributed.rank())
        rng = torch.Generator().manual_seed(
            int(np.random.SeedSequence([args.seed, self.state.global_step]).generate_state(1)[0])
        )
        documents = [self.train_dataset[at] for at in shuffled_rows(rows_done, count, self._epoch_rows, args.seed)]
        noise, mine = self._noise(count, args.num_generations, rng), distributed.shard(count)

        with self._engine.gathered_parameters(), distributed.synchronized_errors(), self._signals.abandonable():
            own, completions = self._rollout([documents[at] for at in mine], noise[mine])
            scored = self._score(completions)
        trajectories, parts = zip(*distributed.gather_object((own, scored)), strict=True)
        samples = self._last_samples = [sample for part, _ in parts for sample in part]
        totals = torch.tensor([float(sample.columns["reward"]) for sample in samples])
        truncated = torch.tensor([float(sample.summary.truncated) for sample in samples])
        scores = totals - args.missing_eos_penalty * truncated

        trajectory = self._with_advantages(Trajectory.concatenate(trajectories), scores)
        logs = self._update(documents, trajectory, rng)

        kl = trajectory.kl.sum(1).mean().item()
        logs |= {
            "objective/scores": totals.mean().item(),
            "objective/rlhf_reward": scores.mean().item() - state.kl_coef * kl,
            "objective/kl": kl,
            "objective/kl_coef": state.kl_coef,
            "objective/entropy": -trajectory.log_probs.sum(1).mean().item(),
            "completions/mean_length": trajectory.mask.sum(1).float().mean().item(),
            "completions/clipped_ratio": truncated.mean().item(),
            "completions/copies": (trajectory.actions >= self.model.vocabulary.size).sum(1).float().mean().item(),
            "completions/entities": mean(len(distinct(sample.summary.entities)) for sample in samples),
            "completions/empty": mean(not sample.summary for sample in samples),
        }
        state.documents += count
        if args.target_kl:
            state.kl_coef = adapted_kl_coef(state.kl_coef, kl, args.target_kl, len(samples), args.horizon)
        rewards = {name: mean(sample.columns[name] for sample in samples) for name in self._reward_names[1:]}
        return count, means([logged for _, metrics in parts for logged in metrics]) | rewards | logs

    def _rollout(self, documents: Sequence[Prepared], noise: Tensor) -> tuple[Trajectory, list[Completion]]:
        """Sample a group for each document, by `noise` [documents, group, T], and score it by the reference model."""
        args, model, group = self.args, self.model, noise.shape[1]
        rows = torch.arange(len(documents) * group)
        with self._engine.autocast():
            sources, about = self._sources(documents, rows // group)
            sampled = sample_rollouts(
                model, sources, about, noise.flatten(0, 1), args.temperature, self._policy.value_head
            )
            trajectory = Trajectory(*sampled, *torch.zeros(3, *sampled[0].shape, device=model.device))
            # In parts no larger than an update's, so that the same options bound the memory of both.
            for part in _split(rows, args.num_mini_batches * args.gradient_accumulation_steps):
                (sources, about), actions = self._sources(documents, part // group), trajectory[part].actions
                trajectory.ref_log_probs[part, : actions.shape[1]] = self._reference.log_probs(sources, actions, about)
        taken = [[action for action in row if action != PAD] for row in trajectory.actions.tolist()]
        completions = expand_copies(model.vocabulary, self._extractor, [documents[at // group] for at in rows], taken)
        return trajectory.to("cpu"), completions

    def _score(self, completions: Sequence[Completion]) -> tuple[list[Sample], list[Scores]]:
        """The samples, with each reward and their weighted sum as columns; and what plugins gave to `log_metric`."""
        rows, samples = [completion.row for completion in completions], self._samples(completions)
        tagged = [(row.example, row.source_entities, row.reference_entities) for row in rows]
        inputs = reward_inputs(tagged, [sample.summary for sample in samples])
        inputs |= {"completion_ids": [sample.token_ids for sample in samples], "trainer_state": self.state}
        scores = score(self._rewards, inputs, [row.example.origin for row in rows])
        # Extras go through JSON, as samples.jsonl will hold them, since they may have to pass between processes.
        columns = json.loads(json_line(scores.extras))
        columns |= dict(zip(self._reward_names, [scores.total, *scores.by_name.values()], strict=True))
        for name, values in columns.items():
            for sample, value in zip(samples, values, strict=False):
                sample.columns[name] = value
        return samples, scores.metrics

    def _with_advantages(self, trajectory: Trajectory, scores: Tensor) -> Trajectory:
        args, kl_coef, mask, values = self.args, self._ppo_state.kl_coef, trajectory.mask, trajectory.values
        if args.advantage_estimator == "rloo":
            return replace(
                trajectory, advantages=rloo(scores, trajectory.kl, args.num_generations, kl_coef)[:, None] * mask
            )
        if args.advantage_estimator == "grpo":
            return replace(trajectory, advantages=grpo(scores, args.num_generations)[:, None] * mask)
        scores = leave_one_out(scores, args.num_generations)
        if self._ppo_state.documents == 0:
            # A new value head says 0. Left to climb to the rewards' level, it would favor late actions meanwhile.
            self._engine.fill(self._policy.value_head.bias, scores.mean().item())
            values = scores.mean().item() * mask
        rewards = kl_shaped_rewards(scores, trajectory.kl, mask, kl_coef)
        advantages, returns = gae(rewards, values, mask, args.gamma, args.lam)
        return replace(trajectory, values=values, advantages=whiten(advantages, mask), returns=returns)

    def _update(self, documents: Sequence[Prepared], trajectory: Trajectory, rng: torch.Generator) -> Scores:
        """The epochs of minibatches. Returns the means over all of them, and `val/ratio_first`."""
        args, ranks, history = self.args, distributed.world_size(), list[Scores]()
        groups = torch.arange(len(trajectory.actions)).view(len(documents), -1)
        self._policy.train()
        for _ in range(args.num_ppo_epochs):
            # Groups stay together, to share an encoder pass. Sorted, most rows go to the rank that sampled them.
            shuffled = groups[torch.randperm(len(documents), generator=rng)].flatten()
            for minibatch in (part.sort().values for part in _split(shuffled, args.num_mini_batches)):
                actions = int(trajectory.mask[minibatch].sum())
                turns = min(args.gradient_accumulation_steps, math.ceil(len(minibatch) / ranks))
                for turn, part in enumerate(minibatch.tensor_split(ranks)[distributed.rank()].tensor_split(turns), 1):
                    rows = part if len(part) else minibatch[:1]
                    sources, about = self._sources(documents, rows // args.num_generations)
                    inputs = {"sources": sources, "documents": about, "trajectory": trajectory[rows].to(args.device)}
                    self._micro_step(inputs, actions, last=turn == turns, padding=not len(part))
                history.append({name: value for name, value in self._optimizer_step().items() if name != "loss"})
        return means(history) | {"val/ratio_first": history[0].get("val/ratio")}

    def _loss(self, model: nn.Module, inputs: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """Its share of the mean over a minibatch's `counts` actions, so that ranks and accumulation change nothing."""
        args, old = self.args, inputs["trajectory"]
        log_probs, values = model(inputs["sources"], old.actions, inputs["documents"])
        share = 1 / (counts or int(old.mask.sum()))
        terms = {name: share * term.sum() for name, term in loss_terms(log_probs, values, old, args).items()}
        weights = {"loss/policy_avg": 1.0, "loss/value_avg": args.vf_coef, "loss/kl_avg": self._ppo_state.kl_coef}
        return torch.stack([weights[name] * term for name, term in terms.items() if name in weights]).sum(), terms

    def _noise(self, documents: int, group: int, rng: torch.Generator) -> Tensor:
        return torch.rand(documents, group, self.model.actions_within(self.model.max_target_length), generator=rng)

    def _sources(self, documents: Sequence[Prepared], wanted: Tensor) -> tuple[SourceBatch, Tensor]:
        """The `wanted` [R] documents, each once; and for each row, which of those it is about."""
        unique, about = wanted.unique(return_inverse=True)
        sources = SourceBatch.of([documents[at].source for at in unique.tolist()])
        return sources.to(self.model.device), about.to(self.model.device)

    def evaluate(  # type: ignore[override]
        self, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval", **options: Any
    ) -> dict[str, float]:
        """The rewards, and the scores of `eros evaluate`, on `eval_dataset` or else the run's validation data."""
        return super().evaluate(eval_dataset, metric_key_prefix=metric_key_prefix, **options)

    def get_total_train_batch_size(self, args: Any = None) -> int:
        """The documents rolled out per step, over all ranks."""
        return self.args.per_device_train_batch_size * distributed.world_size()

    def _prepare(self, examples: Examples) -> PreparedDataset:
        return self._prepare_rows(examples, keep_cells=True)

    def _validation_samples(self, completions: Sequence[Completion]) -> list[Sample]:
        """In batches no larger than those of training, which a reward with a model of its own is sized for."""
        size = self.args.per_device_train_batch_size
        return [
            sample for at in range(0, len(completions), size) for sample in self._score(completions[at : at + size])[0]
        ]

    def _stage_scores(self, rows: Sequence[Prepared], samples: Sequence[Sample]) -> Scores:
        return {name: mean(sample.columns[name] for sample in samples) for name in self._reward_names}

    def _steps_left(self, rows_done: int) -> int:
        return math.ceil(
            (self.args.num_train_epochs * self._epoch_rows - rows_done) / self.get_total_train_batch_size()
        )

    def _rows_done(self) -> int:
        return self._ppo_state.documents

    def _log_steps(self) -> None:
        self._add_samples("train", self._last_samples)
        super()._log_steps()

    def _train_output(self, steps: int, seconds: float) -> TrainOutput:
        history, loss = validations(self.state), mean(logs.get("loss/policy_avg") for logs in self.state.log_history)
        compare_with_start(self.args, history.get(0, {}), saved := history.get(self._step_of_weights, {}))
        return TrainOutput(self.state.global_step, loss or 0.0, saved)

    def _write_model(self, folder: Path) -> None:
        super()._write_model(folder)
        checkpoints.save_value_head(self._policy, folder)

    def _load_weights(self, folder: Path) -> None:
        checkpoints.load_value_head(self._policy, folder)
        super()._load_weights(folder)

    def _save_stage_state(self, folder: Path) -> None:
        checkpoints.save_state(folder, self._ppo_state)

    def _load_stage_state(self, folder: Path) -> None:
        self._ppo_state = checkpoints.load_state(folder, self._reference.fingerprint)
        if not self.args.target_kl:
            self._ppo_state.kl_coef = self.args.kl_coef


def loss_terms(log_probs: Tensor, values: Tensor, old: Trajectory, args: PPOConfig) -> dict[str, Tensor]:
    """Each logged term, for every action. Without a critic, values and returns are all 0, and so is their loss."""
    mask = old.mask
    log_ratio = (log_probs - old.log_probs)[mask]
    ratio = log_ratio.exp()
    policy_losses, policy_clipped = policy_loss(ratio, old.advantages[mask], args.cliprange)
    value_losses, value_clipped = value_loss(values[mask], old.values[mask], old.returns[mask], args.cliprange_value)
    terms = {
        "loss/policy_avg": policy_losses,
        "loss/value_avg": value_losses,
        "policy/clipfrac_avg": policy_clipped,
        "policy/approxkl_avg": 0.5 * log_ratio**2,
        "val/clipfrac_avg": value_clipped,
        "val/ratio": ratio,
    }
    if args.advantage_estimator == "grpo":
        terms["loss/kl_avg"] = kl_loss(log_probs[mask], old.ref_log_probs[mask])
    return terms


def shuffled_rows(position: int, count: int, size: int, seed: int) -> list[int]:
    """`count` row numbers from an endless stream, in which each epoch is a new shuffle of all `size` rows."""
    epochs = range(position // size, (position + count - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, epoch]).permutation(size) for epoch in epochs])
    return stream[position % size :][:count].tolist()


def _split(rows: Tensor, parts: int) -> Sequence[Tensor]:
    """Parts of near-equal size, none of them empty."""
    return rows.tensor_split(min(parts, len(rows)))
