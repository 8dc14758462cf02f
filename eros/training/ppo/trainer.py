"""Stage two. `PPOTrainer._step` is the algorithm: rollout, rewards, advantages, update.

Each rank rolls out and scores its share of the documents. Then all get the whole trajectory, so that whitening, the KL
control and every logged number are those that one process would have.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainerCallback, TrainerState
from transformers.trainer_utils import TrainOutput

from eros import distributed
from eros.data import shard_cache
from eros.data.examples import Examples
from eros.data.lazy_rows import LazyRows
from eros.data.preparation import Prepared
from eros.evaluation.metrics import Scores, mean, means
from eros.generation.sampler import StaticSteps, sample_rollouts
from eros.terminal import log
from eros.training.base import ComputeMetrics
from eros.training.callbacks import validations
from eros.training.inputs import Rows
from eros.training.ppo import checkpoints
from eros.training.ppo.advantages import adapted_kl_coef, gae, grpo, kl_shaped_rewards, leave_one_out, rloo, whiten
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.losses import loss_terms
from eros.training.ppo.monitor import ConstantRewards, PPOMonitor, compare_with_start
from eros.training.ppo.policy import Policy, ReferenceModel
from eros.training.ppo.scores import credit, penalized, summary_scores, varied_groups
from eros.training.ppo.trajectory import Trajectory, sample_logs, trajectory_logs
from eros.training.records import stored_option
from eros.training.rewarded import RewardedTrainer
from eros.training.summarizer import SHOWN, Model, Sample
from eros.training.trainer import derived_seed, shuffled_rows
from eros_rewards.plugin import RewardSpec

_SHOWN = ("objective/scores", "objective/kl", "completions/entities", "completions/mean_length", "eval_reward")


class PPOTrainer(RewardedTrainer):
    """Trains by PPO over tokens and copies, and leaves the model in `args.output_dir`.

    `reward_funcs` takes functions in TRL's convention, names as in `args.rewards`, or
    `{"name": function, "weight": 0.5}`. The other arguments are as in `SFTTrainer`.
    Raises ErosError for bad input, and for a reward that fails.
    """

    args: PPOConfig
    _stage, _shown = "PPO", (*_SHOWN, *SHOWN)
    _for_chat = "eros.training.chat.rl:ChatRL"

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
        self._load_with_rewards(model, processing_class, reward_funcs, checks_best=compute_metrics is None)
        self._constant_rewards = ConstantRewards(self._reward_names[1:])
        if args.num_mini_batches > self.get_total_train_batch_size() * args.num_generations:
            log.warning("num_mini_batches is above the number of rollouts per step, so each is a minibatch.")
        self._choose_trained_weights(peft_config)
        arguments: dict[str, Any] = self._datasets() | {"compute_metrics": compute_metrics, "optimizers": optimizers}
        self.train_dataset = arguments["train_dataset"]

        self._policy = Policy(self.model, args.temperature, critic=args.advantage_estimator == "gae")
        self._place_model(self._policy, self.model.backbone.pretrained)
        self._reference = ReferenceModel(self.model, args.temperature)
        static = args.cache_implementation == "static" and not self.model.backbone.is_chat
        self._static = StaticSteps(self.model) if static else None
        self._ppo_state = checkpoints.PPOState(args.kl_coef, self._reference.fingerprint)
        self.state = TrainerState(max_steps=(steps := args.max_steps if args.max_steps > 0 else self._steps_left(0)))
        with distributed.synchronized_errors():  # A broken reward should fail before anything is written.
            trial = self.train_dataset[:2]
            self._rollout(trial, self._noise(len(trial), 1, torch.Generator().manual_seed(args.seed)))
        super().__init__([PPOMonitor(), *(callbacks or ())], optimizer_cls_and_kwargs, **arguments)
        self.state.max_steps = steps

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        args, state, count = self.args, self._ppo_state, self.get_total_train_batch_size()
        self._seed(distributed.rank())
        rng = torch.Generator().manual_seed(derived_seed(args.seed, self.state.global_step))
        documents = self._documents(rows_done, count)
        trajectory, samples, metrics = self._sample(documents, rng)
        logs, kl = self._reward_logs(samples, metrics), trajectory.kl.sum(1).mean().item()
        logs |= sample_logs(samples, args) | trajectory_logs(trajectory, self.model.vocabulary.size)
        logs |= {"objective/kl": kl, "objective/kl_coef": state.kl_coef}
        logs["objective/rlhf_reward"] = penalized(samples, args).mean().item() - state.kl_coef * kl
        if args.max_resample_times:
            documents, trajectory, samples = self._replace_flat_groups(documents, trajectory, samples, rng)

        logs |= self._update(documents, self._with_advantages(trajectory, samples), rng)

        state.documents += count
        if args.target_kl:
            state.kl_coef = adapted_kl_coef(state.kl_coef, kl, args.target_kl, len(self._last_samples), args.horizon)
        return count, logs

    def _reward_logs(self, samples: list[Sample], metrics: Sequence[Scores]) -> Scores:
        """Of a step's samples, which are kept for `samples.jsonl`."""
        self._last_samples = samples
        self._constant_rewards.add([sample.columns for sample in samples])
        return means(metrics) | {name: mean(s.columns[name] for s in samples) for name in self._reward_names[1:]}

    def _prepare_for_training(self, examples: Examples) -> Sequence[Prepared]:
        """A run seldom gets through a large table, and should not wait for it."""
        if len(examples) <= shard_cache.ROWS_PER_SHARD:
            return self._prepare(examples)
        return LazyRows(examples, self._extractor, self.model.vocabulary, self.model.reading, self._workers)

    def _documents(self, rows_done: int, count: int) -> list[Prepared]:
        rows, order = self.train_dataset, shuffled_rows(rows_done, 2 * count, self._epoch_rows, self.args.seed)
        if not isinstance(rows, LazyRows):
            return [rows[at] for at in order[:count]]
        with distributed.synchronized_errors():
            own = distributed.shard(count)
            ready = rows.take([order[at] for at in own], then=[order[count + at] for at in own])
        return list(chain(*distributed.gather_object(ready)))

    def _run(self, wanted: str | Path | bool | None) -> TrainOutput:
        if not isinstance(rows := self.train_dataset, LazyRows):
            return super()._run(wanted)
        with rows.ahead:
            output = super()._run(wanted)
        rows.cuts.report()
        return output

    def _sample(self, documents: list[Prepared], rng: torch.Generator) -> tuple[Trajectory, list[Sample], list[Scores]]:
        """Each rank rolls out and scores its share, and gets all."""
        noise, mine = self._noise(len(documents), self.args.num_generations, rng), distributed.shard(len(documents))
        own = []
        with self._engine.gathered_parameters(), distributed.synchronized_errors(), self._signals.abandonable():
            if mine:
                own.append(self._rollout([documents[at] for at in mine], noise[mine]))
        trajectories, samples, metrics = zip(*chain(*distributed.gather_object(own)), strict=True)
        return Trajectory.concatenate(trajectories), list(chain(*samples)), list(chain(*metrics))

    def _replace_flat_groups(
        self, documents: list[Prepared], trajectory: Trajectory, samples: list[Sample], rng: torch.Generator
    ) -> tuple[list[Prepared], Trajectory, list[Sample]]:
        """Dynamic sampling (Yu et al., 2025). If no group varies in any round, the first stay, and only KL acts."""
        count, group = len(documents), self.args.num_generations
        for rounds_left in range(self.args.max_resample_times, -1, -1):
            varied = varied_groups(summary_scores(samples, self._rewards, self.args)[0], group)
            if not rounds_left or not (lacking := count - int(varied.sum())):
                break
            drawn = [
                self.train_dataset[at] for at in torch.randperm(self._epoch_rows, generator=rng)[:lacking].tolist()
            ]
            rolled_out, scored, _ = self._sample(drawn, rng)
            documents, samples = documents + drawn, samples + scored
            trajectory = Trajectory.concatenate([trajectory, rolled_out])
        kept = varied.nonzero()[:, 0] if varied.any() else torch.arange(count)
        rows = (kept[:, None] * group + torch.arange(group)).flatten()
        return [documents[at] for at in kept], trajectory[rows], [samples[at] for at in rows]

    def _rollout(self, documents: Sequence[Prepared], noise: Tensor) -> tuple[Trajectory, list[Sample], list[Scores]]:
        """Sample a group for each document by `noise` [documents, group, T]; score it by the reference and rewards."""
        args, model, group = self.args, self.model, noise.shape[1]
        rows, usual = torch.arange(len(documents) * group), (args.per_device_train_batch_size, args.num_generations)
        static = self._static if noise.shape[:2] == usual else None  # Other sizes would compile anew.
        # Parts no larger than an update's, so that the same options bound the memory of both.
        parts, queued = _split(rows, args.num_mini_batches * args.gradient_accumulation_steps), []
        with self._engine.autocast():
            sources, about = self._sources(documents, rows // group)
            sampled = sample_rollouts(
                model, sources, about, noise.flatten(0, 1), args.temperature, self._policy.value_head, static
            )
            trajectory = Trajectory(*sampled, *torch.zeros(3, *sampled[0].shape, device=model.device)).to("cpu")
            for part in parts:
                sources, about = self._sources(documents, part // group)
                actions = trajectory[part].actions.to(model.device, non_blocking=True)
                queued.append(self._reference.log_probs(sources, actions, about))
        # The host tags and rewards while a GPU is still at the reference's pass.
        scored = self._score(self._completions([documents[at // group] for at in rows], trajectory.actions))
        for part, log_probs in zip(parts, queued, strict=True):
            trajectory.ref_log_probs[part, : log_probs.shape[1]] = log_probs.cpu()
        return trajectory, *scored

    def _with_advantages(self, trajectory: Trajectory, samples: Sequence[Sample]) -> Trajectory:
        args, kl_coef, mask, values = self.args, self._ppo_state.kl_coef, trajectory.mask, trajectory.values
        scores, worth = summary_scores(samples, self._rewards, args)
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
        rewards = kl_shaped_rewards(scores, trajectory.kl, mask, kl_coef) + credit(samples, self._rewards, worth, mask)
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
                    inputs = {
                        "sources": sources,
                        "documents": about,
                        "trajectory": trajectory[rows].to(args.device, non_blocking=True),
                    }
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

    def evaluate(  # type: ignore[override]
        self, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval", **options: Any
    ) -> dict[str, float]:
        """The rewards, and the scores of `eros evaluate`, on `eval_dataset` or else the run's validation data."""
        return super().evaluate(eval_dataset, metric_key_prefix=metric_key_prefix, **options)

    def get_total_train_batch_size(self, args: Any = None) -> int:
        """The documents rolled out per step, over all ranks."""
        return self.args.per_device_train_batch_size * distributed.world_size()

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
        if not self.args.is_set("num_generations"):  # A run keeps the default that it began with.
            least = 1 if self.args.advantage_estimator == "gae" else self.args.num_generations
            self.args.num_generations = stored_option(folder, "num_generations") or least
        if not self.args.target_kl:
            self._ppo_state.kl_coef = self.args.kl_coef


def _split(rows: Tensor, parts: int) -> Sequence[Tensor]:
    """Parts of near-equal size, none of them empty."""
    return rows.tensor_split(min(parts, len(rows)))
