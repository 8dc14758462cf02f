"""Stage two: the loop around PPO's steps, on Accelerate, with transformers' callbacks."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from peft import LoraConfig
from torch.optim.lr_scheduler import LRScheduler
from transformers import (
    DefaultFlowCallback,
    PreTrainedTokenizerBase,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    enable_full_determinism,
    get_scheduler,
    set_seed,
)
from transformers.integrations import get_reporting_integration_callbacks
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_callback import CallbackHandler
from transformers.trainer_utils import TrainOutput, rotate_checkpoints

from eros.data.batches import SourceBatch
from eros.data.tables import table_of
from eros.evaluation.metrics import Scores, mean, means
from eros.inference.writing import spell_out
from eros.terminal import in_batches, log
from eros.training.callbacks import best_metric_name
from eros.training.inputs import Rows
from eros.training.optimizer import build_optimizer
from eros.training.ppo import checkpoints
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.judging import judge
from eros.training.ppo.policy import Policy, Reference
from eros.training.ppo.rollouts import sample
from eros.training.ppo.step import Learner, rows_from
from eros.training.ppo.watch import Watch
from eros.training.run import prefixed, read_state
from eros.training.summarizer_run import Model, SummarizerRun
from rewards.plugin import Reward, RewardSpec, load_rewards
from rewards.scoring import RewardError

_TRIAL_ROWS = 2
_SHOWN = ("objective/scores", "objective/kl", "completions/entities", "completions/mean_length", "eval_reward")


class PPOTrainer:
    """Trains by PPO over tokens and copies, and leaves the model in `args.output_dir`.

    `reward_funcs` takes functions in TRL's convention, names as in `args.rewards`, or
    `{"name": function, "weight": 0.5}`. The other arguments are as in `SFTTrainer`.
    Raises ErosError for bad input, and for a reward that fails.
    """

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
    ) -> None:
        args = args or PPOConfig()
        specs = args.rewards if reward_funcs is None else reward_funcs
        rewards = load_rewards(specs, args.entity_beta)
        needing = [reward.name for reward in rewards if reward.needs_references]
        why = f"References are needed by {', '.join(needing)}; --rewards src_p needs none." if needing else None
        run = self._run = SummarizerRun("PPO", args, model, (train_dataset, eval_dataset), processing_class, why)
        self.args: Any = run.args
        self.args.rewards, self.model = specs, run.model
        run.check_best_metric(["reward", *(f"rewards/{reward.name}" for reward in rewards)])
        if args.num_mini_batches > args.per_device_train_batch_size * args.num_generations:
            log.warning("num_mini_batches is above the number of rollouts a step, so each is a minibatch.")
        run.choose_trained_weights(peft_config)
        self._rows = run.prepare(run.train_examples, tag_sources=True)
        self._validation_rows = run.prepare(run.validation_examples, tag_sources=True)

        steps = math.ceil(args.num_train_epochs * len(self._rows) / args.per_device_train_batch_size)
        self.state = TrainerState(max_steps=args.max_steps if args.max_steps > 0 else steps)
        self.accelerator = Accelerator(mixed_precision=args.mixed_precision, cpu=args.use_cpu)
        # Accumulation is done by hand, so Accelerate must not divide the loss again.
        self.accelerator.gradient_accumulation_steps = 1
        self._learner, self._scheduler = self._build_learner(rewards)
        trackers = get_reporting_integration_callbacks(args.report_to)
        everyone = [DefaultFlowCallback(), *trackers, *run.callbacks(_SHOWN), *(callbacks or ())]
        self._callbacks = CallbackHandler(
            everyone, run.model, run.model.vocabulary.tokenizer, self._learner.optimizer, self._scheduler
        )
        self._control, self._watch = TrainerControl(), Watch()
        self._unlogged: list[Scores] = []
        self._try_rewards()
        self._notify("on_init_end")

    def train(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """Train, go back to the best checkpoint, and save. True resumes from the latest checkpoint."""
        args, run = self.args, self._run
        if checkpoint := run.checkpoint_to_resume(resume_from_checkpoint):
            self._resume(checkpoint)
        run.begin(checkpoint)
        self._notify("on_train_begin")
        if args.eval_on_start:
            self.evaluate()
        self._notify("on_epoch_begin")
        try:
            while self.state.global_step < self.state.max_steps and not self._control.should_training_stop:
                self._step()
        except RewardError:
            self._keep_progress()
            raise
        self._notify("on_train_end")
        if best := run.best_checkpoint(self.state):
            checkpoints.load_policy(self._learner.policy, best)
        results = run.finish(self.state)
        checkpoints.save_value_head(self._learner.policy, run.folder)
        self._compare(results["start"], results["saved"])
        losses = mean(logs.get("loss/policy_avg") for logs in self.state.log_history)
        return TrainOutput(self.state.global_step, losses or 0.0, results["saved"] or {})

    def evaluate(self, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval") -> dict[str, float]:
        """The rewards, and the scores of `eros evaluate`, on `eval_dataset` or else the run's validation data."""
        run, rewards = self._run, self._learner.rewards
        rows = self._validation_rows
        if eval_dataset is not None:
            rows = run.prepare(run.examples(table_of(eval_dataset, "eval_dataset")), tag_sources=True)
        with self.accelerator.autocast():
            written, scores = run.validate(rows)
        # In batches no larger than those of training, which a reward with a model of its own is sized for.
        batches = in_batches(written, self.args.per_device_train_batch_size, "Rewarding")
        parts = [judge(rewards, batch, self.model.vocabulary, self.state).columns for batch in batches]
        names = ["reward", *(f"rewards/{reward.name}" for reward in rewards)]
        earned = {name: mean(value for part in parts for value in part[name]) for name in names}
        logs, metrics = prefixed(earned | scores, metric_key_prefix)
        self._log(logs)
        run.add_samples(self.state.global_step, "validation", written, parts[0])
        self._notify("on_evaluate", metrics)
        return metrics

    def save_model(self, output_dir: str | Path | None = None) -> None:
        """Write a folder that `Summarizer.from_pretrained` loads, with the value head."""
        folder = Path(output_dir or self.args.output_dir)
        self._run.save(folder, self.state)
        checkpoints.save_value_head(self._learner.policy, folder)

    def _build_learner(self, rewards: Sequence[Reward]) -> tuple[Learner, LRScheduler]:
        args, steps = self.args, self.state.max_steps
        policy = Policy(self.model, args.temperature).to(self.accelerator.device)
        reference = Reference(self.model, args.temperature)
        if args.activation_checkpointing:
            self.model.activation_checkpointing_enable()
        optimizer = build_optimizer(policy, args)
        warmup = args.get_warmup_steps(steps)
        scheduler = get_scheduler(args.lr_scheduler_type, optimizer, warmup, steps, args.lr_scheduler_kwargs)
        optimizer = self.accelerator.prepare(optimizer)
        start = checkpoints.PPOState(args.kl_coef, reference.fingerprint)
        learner = Learner(args, policy, reference, rewards, self._run.extractor, optimizer, self.accelerator, start)
        return learner, scheduler

    def _step(self) -> None:
        args, state, progress, size = self.args, self.state, self._learner.state, len(self._rows)
        self._notify("on_step_begin")
        # A seed for each step, so that a resumed run draws what an unbroken one would, plugins included.
        seed = int(np.random.SeedSequence([args.seed, state.global_step]).generate_state(1)[0])
        (enable_full_determinism if args.full_determinism else set_seed)(seed)
        epoch = state.epoch
        chosen = rows_from(progress.documents, args.per_device_train_batch_size, size, args.seed)
        written, judged, logs = self._learner.step([self._rows[at] for at in chosen], state)
        self._unlogged.append(logs | {"learning_rate": float(self._scheduler.get_last_lr()[0])})
        self._scheduler.step()
        state.global_step, state.epoch = state.global_step + 1, progress.documents / size
        self._notify("on_step_end")
        epoch_ended = int(state.epoch) > int(epoch) or self._control.should_training_stop
        if epoch_ended:
            self._notify("on_epoch_end")
        if self._control.should_log:
            self._run.add_samples(state.global_step, "train", written, judged.columns)
            self._log_steps()
        if self._control.should_evaluate:
            self.evaluate()
        if self._control.should_save:
            self._save_checkpoint()
        if epoch_ended and not self._control.should_training_stop:
            self._notify("on_epoch_begin")

    def _log_steps(self) -> None:
        """The means over the steps since the last log."""
        self._log({name: value for name, value in means(self._unlogged).items() if value is not None})
        self._unlogged.clear()
        self._watch.check(self.state.log_history)

    def _log(self, logs: dict[str, float]) -> None:
        logs["epoch"] = self.state.epoch
        self.state.log_history.append({**logs, "step": self.state.global_step})
        self._notify("on_log", logs)

    def _notify(self, event: str, *details: Any) -> None:
        self._control = getattr(self._callbacks, event)(self.args, self.state, self._control, *details)

    def _try_rewards(self) -> None:
        """A reward that cannot work should fail now, before anything is written."""
        rows, learner = self._rows[:_TRIAL_ROWS], self._learner
        sampled = sample(learner.policy, SourceBatch.of([row.source for row in rows]).to(self.model.device))
        written = spell_out(self.model, learner.extractor, rows, sampled.action_lists())
        judge(learner.rewards, written, self.model.vocabulary, self.state)

    def _stateful_parts(self) -> dict[str, Any]:
        parts = {OPTIMIZER_NAME: self._learner.optimizer, SCHEDULER_NAME: self._scheduler}
        return parts | ({SCALER_NAME: self.accelerator.scaler} if self.accelerator.scaler else {})

    def _save_checkpoint(self) -> None:
        args, state = self.args, self.state
        folder = self._run.folder / f"checkpoint-{state.global_step}"
        self.save_model(folder)
        if not args.save_only_model:
            checkpoints.save_training(folder, self._learner.state, self._stateful_parts())
        state.save_to_json(str(folder / TRAINER_STATE_NAME))
        rotate_checkpoints(args.output_dir, args.save_total_limit, state.best_model_checkpoint, use_mtime=True)
        self._notify("on_save")

    def _keep_progress(self) -> None:
        """Rewards run before a step's update, so when one fails the weights are those of the last whole step."""
        if self._unlogged:
            self._log_steps()
        if self.state.global_step:
            self._save_checkpoint()
            log.info(f"Saved step {self.state.global_step}. Go on from it with --resume_from_checkpoint last.")

    def _resume(self, checkpoint: Path) -> None:
        learner, max_steps = self._learner, self.state.max_steps
        checkpoints.load_policy(learner.policy, checkpoint)
        learner.state = checkpoints.load_training(checkpoint, learner.reference.fingerprint, self._stateful_parts())
        if not self.args.target_kl:
            learner.state.kl_coef = self.args.kl_coef
        self.state = read_state(checkpoint)
        self.state.max_steps = max_steps

    def _compare(self, start: dict[str, float] | None, saved: dict[str, float] | None) -> None:
        name = best_metric_name(self.args)
        if start and saved and name in start and name in saved:
            worse = saved[name] < start[name] if self.args.greater_is_better else saved[name] > start[name]
            change = f"{name} went from {start[name]:.4g} to {saved[name]:.4g}"
            (log.warning if worse else log.info)(change + (": the starting model is better." if worse else "."))
