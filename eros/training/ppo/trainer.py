"""Stage two: PPO's steps in the training loop."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from transformers import PreTrainedTokenizerBase, TrainerCallback, TrainerState
from transformers.trainer_utils import TrainOutput

from eros import distributed
from eros.data.tables import table_of
from eros.evaluation.metrics import Scores, mean
from eros.generation.writing import Completion
from eros.rewards.plugin import RewardSpec, load_rewards
from eros.terminal import log
from eros.training.callbacks import best_metric_name
from eros.training.inputs import Rows
from eros.training.loop import LoopTrainer, build_engine, seed_everything
from eros.training.ppo import checkpoints
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.judging import judge
from eros.training.ppo.policy import Policy, Reference
from eros.training.ppo.step import Learner, rows_from
from eros.training.ppo.watch import Watch
from eros.training.summarizer_run import Model, SummarizerRun

_TRIAL_ROWS = 2
_SHOWN = ("objective/scores", "objective/kl", "completions/entities", "completions/mean_length", "eval_reward")


class PPOTrainer(LoopTrainer):
    """Trains by PPO over tokens and copies, and leaves the model in `args.output_dir`.

    `reward_funcs` takes functions in TRL's convention, names as in `args.rewards`, or
    `{"name": function, "weight": 0.5}`. The other arguments are as in `SFTTrainer`.
    Raises ErosError for bad input, and for a reward that fails.
    """

    _run: SummarizerRun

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
        run = SummarizerRun("PPO", args, model, (train_dataset, eval_dataset), processing_class, why)
        run.args.rewards = specs
        run.check_best_metric(["reward", *(f"rewards/{reward.name}" for reward in rewards)])
        if args.num_mini_batches > args.per_device_train_batch_size * args.num_generations * distributed.world_size():
            log.warning("num_mini_batches is above the number of rollouts a step, so each is a minibatch.")
        run.choose_trained_weights(peft_config)
        rows, validation = (
            run.prepare(part, tag_sources=True) for part in (run.train_examples, run.validation_examples)
        )

        policy = Policy(run.model, args.temperature, critic=args.advantage_estimator == "gae")
        engine, reference = build_engine(run, policy), Reference(run.model, args.temperature)
        start = checkpoints.PPOState(args.kl_coef, reference.fingerprint)
        self._learner = Learner(args, policy, reference, rewards, run.extractor, engine, run.signals, start)
        self._watch = Watch()
        with (
            distributed.synchronized_errors()
        ):  # A reward that cannot work should fail now, before anything is written.
            trial, steps = rows[:_TRIAL_ROWS], args.max_steps if args.max_steps > 0 else _steps_for(args, len(rows), 0)
            draws = self._learner.draws(len(trial), torch.Generator().manual_seed(args.seed), siblings=1)
            self._learner.experience(trial, draws, TrainerState(max_steps=steps))
        everyone = [*run.callbacks(_SHOWN), *(callbacks or ())]
        super().__init__(run, engine, everyone, train_dataset=rows, eval_dataset=validation or None)
        self.processing_class = self.callback_handler.processing_class = run.model.vocabulary.tokenizer
        self.state.max_steps = steps

    def train(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """Train, go back to the best checkpoint, and save. True resumes from the latest checkpoint."""
        results = self._run_to_the_end(resume_from_checkpoint)
        self._compare(results["start"], results["saved"])
        losses = mean(logs.get("loss/policy_avg") for logs in self.state.log_history)
        return TrainOutput(self.state.global_step, losses or 0.0, results["saved"] or {})

    def evaluate(self, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval") -> dict[str, float]:
        """The rewards, and the scores of `eros evaluate`, on `eval_dataset` or else the run's validation data."""
        run, rows = self._run, self.eval_dataset
        if eval_dataset is not None:
            rows = run.prepare(run.examples(table_of(eval_dataset, "eval_dataset")), tag_sources=True)
        samples, scores = run.validate(rows, self._engine, self._rewarded)
        names = ["reward", *(f"rewards/{reward.name}" for reward in self._learner.rewards)]
        earned = {name: mean(sample.columns[name] for sample in samples) for name in names}
        metrics = self._report(earned | scores, metric_key_prefix)
        run.add_samples(self.state.global_step, "validation", samples)
        return metrics

    def _rewarded(self, written: Sequence[Completion]) -> dict[str, list[Any]]:
        """In batches no larger than those of training, which a reward with a model of its own is sized for."""
        size, columns = self.args.per_device_train_batch_size, dict[str, list[Any]]()
        for at in range(0, len(written), size):
            judged = judge(self._learner.rewards, written[at : at + size], self.model.vocabulary, self.state)
            for name, values in judged.columns.items():
                columns.setdefault(name, []).extend(values)
        return columns

    @property
    def _rows_per_step(self) -> int:
        return self.args.per_device_train_batch_size * distributed.world_size()

    def _steps_left(self, rows_done: int) -> int:
        return _steps_for(self.args, self._epoch_rows, rows_done)

    def _rows_at(self, checkpoint: Path) -> int:
        return self._learner.state.documents

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        seed_everything(self.args, self.state.global_step, distributed.rank())
        chosen = rows_from(rows_done, self._rows_per_step, self._epoch_rows, self.args.seed)
        self._samples, logs = self._learner.step([self.train_dataset[at] for at in chosen], self.state)
        return len(chosen), logs

    def _log_steps(self) -> None:
        self._run.add_samples(self.state.global_step, "train", self._samples)
        super()._log_steps()
        self._watch.check(self.state.log_history)

    def _write_model(self, folder: Path) -> None:
        super()._write_model(folder)
        checkpoints.save_value_head(self._learner.policy, folder)

    def _write_training(self, folder: Path) -> None:
        checkpoints.save_state(folder, self._learner.state)

    def _load_weights(self, folder: Path) -> None:
        checkpoints.load_policy(self._learner.policy, folder)

    def _load_training(self, folder: Path) -> None:
        learner = self._learner
        learner.state = checkpoints.load_state(folder, learner.reference.fingerprint)
        if not self.args.target_kl:
            learner.state.kl_coef = self.args.kl_coef

    def _compare(self, start: dict[str, float] | None, saved: dict[str, float] | None) -> None:
        name = best_metric_name(self.args)
        if start and saved and name in start and name in saved:
            worse = saved[name] < start[name] if self.args.greater_is_better else saved[name] > start[name]
            change = f"{name} went from {start[name]:.4g} to {saved[name]:.4g}"
            (log.warning if worse else log.info)(change + (": the starting model is better." if worse else "."))


def _steps_for(args: PPOConfig, rows: int, rows_done: int) -> int:
    return math.ceil(
        (args.num_train_epochs * rows - rows_done) / (args.per_device_train_batch_size * distributed.world_size())
    )
