"""The one training loop: steps, logs, validation, checkpoints and signals, on one rank or many.

`Trainer` supplies the callbacks, trackers, state and schedule. Its own loop is not used: it writes checkpoints in
place, repeats rows to even out the ranks, and cannot take a step of several updates.
"""

import math
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import TrainerState, enable_full_determinism, set_seed
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME
from transformers.trainer_utils import TrainOutput

from eros import distributed
from eros.evaluation.metrics import Scores, means
from eros.model.folder import refuse_foreign
from eros.signals import Stopped
from eros.terminal import log
from eros.training import checkpoints, hub, records
from eros.training.base import BaseTrainer
from eros.training.callbacks import out_of_patience, validations
from eros.training.checkpoints import Position
from eros.training.dry_run import TRIAL_STEPS, Forecast
from eros.training.launcher import sharding
from eros.training.optimizer import complete_optimizer
from eros.training.run_folder import claim_output_dir, locked, plan_start
from eros.training.strict import refuse_arguments
from eros_extraction.errors import ErosError
from eros_rewards.scores import RewardError


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def shuffled_rows(position: int, count: int, size: int, seed: int) -> list[int]:
    """`count` row numbers from an endless stream, in which each epoch is a new shuffle of all `size` rows."""
    epochs = range(position // size, (position + count - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, epoch]).permutation(size) for epoch in epochs])
    return stream[position % size :][:count].tolist()


class LoopTrainer(BaseTrainer):
    """A stage gives `_step`, `_loss` and `evaluate`, and says how its rows make steps."""

    _own_scheduler: Any = None

    def train(
        self,
        resume_from_checkpoint: str | Path | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: Any = None,
    ) -> TrainOutput:
        """Train, go back to the best checkpoint, and save. True resumes from the latest checkpoint."""
        refuse_arguments("train", {"trial": trial, "ignore_keys_for_eval": ignore_keys_for_eval})
        self._refuse_ignored_customizations()
        args = self.args
        with locked(args):
            return self._run(args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint)

    def _run(self, wanted: str | Path | bool | None) -> TrainOutput:
        args, began = self.args, time.monotonic()
        with distributed.synchronized_errors():
            checkpoint, replaced = plan_start(args, wanted)
            refuse_foreign(Path(args.output_dir), self._subfolders())
            self._restore(checkpoint)
        if args.dry_run:
            return self._dry_run()
        with distributed.synchronized_errors():
            self._begin(replaced, restarted=bool(wanted and replaced) and not (checkpoint or args.overwrite_output_dir))
        first_step = self.state.global_step
        self._notify("on_train_begin")
        with self._signals.caught():
            try:
                with self._engine.running(self.optimizer):
                    self._loop(validate_first=self._position.validation_due if checkpoint else args.eval_on_start)
            except Stopped as stop:
                stop.end_process()
            self._notify("on_train_end")
            with distributed.synchronized_errors():
                if self._step_of_weights != self.state.global_step:
                    self._load_weights(Path(self.state.best_model_checkpoint))
            self.save_model()
        self._finish(minutes=(time.monotonic() - began) / 60)
        return self._train_output(self.state.global_step - first_step, time.monotonic() - began)

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        """The forward and backward pass of one micro-batch. Returns its share of the update's loss."""
        with self.compute_loss_context_manager():
            loss = self.compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        self._engine.backward(loss)
        return loss.detach()

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: Any = False, num_items_in_batch: Any = None
    ) -> Any:
        """This micro-batch's share of the update's loss. Its outputs are the terms that are logged, by name."""
        if not isinstance(return_outputs, bool):  # The count may also come third.
            return_outputs, num_items_in_batch = False, return_outputs
        loss, terms = self._loss(model, inputs, num_items_in_batch)
        self._terms += [(name, term.detach()) for name, term in terms.items()]
        return (loss, terms) if return_outputs else loss

    def _dry_run(self) -> TrainOutput:
        """Real steps at a learning rate of 0, which take a run's time and memory and change no weight."""
        for group in self.optimizer.param_groups:
            group["lr"] = 0.0
        with self._engine.running(self.optimizer):
            seconds, steps = self._trial_step_seconds(), self.state.max_steps - self.state.global_step
            with self._engine.gathered_parameters(), distributed.synchronized_errors():
                forecast = self._forecast(Forecast(self._epoch_rows, len(self.eval_dataset or ()), steps, seconds))
        if distributed.is_main_process():
            print(*forecast.lines(self.args.device), sep="\n")
        log.info("That was a dry run: nothing was trained or written.")
        return TrainOutput(self.state.global_step, 0.0, {})

    def _trial_step_seconds(self) -> float:
        rows_done = self._position.rows
        for _ in range(TRIAL_STEPS):
            began = time.monotonic()
            rows_done += self._step(rows_done)[0]
        return time.monotonic() - began

    def _forecast(self, forecast: Forecast) -> Forecast:
        """With what the stage has to add."""
        return forecast

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        """Returns how many rows it took, and its numbers to log, which are the same on all ranks.

        If it raises Stopped or RewardError, no weight may have changed.
        """
        raise NotImplementedError

    def _loss(self, model: nn.Module, inputs: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """`counts` is what the update's loss is averaged over, on all ranks. None means this batch alone."""
        raise NotImplementedError

    def _steps_left(self, rows_done: int) -> int:
        """Until `num_train_epochs` are over."""
        raise NotImplementedError

    def _rows_done(self) -> int:
        """The position of a checkpoint that does not state it."""
        raise NotImplementedError

    def _train_output(self, steps: int, seconds: float) -> TrainOutput:
        raise NotImplementedError

    def _load_weights(self, folder: Path) -> None:
        """Put a checkpoint's weights into the model, which an optimizer may already hold."""
        raise NotImplementedError

    def _subfolders(self) -> list[str]:
        """Those that a saved model has."""
        return []

    def _save_stage_state(self, folder: Path) -> None: ...

    def _load_stage_state(self, folder: Path) -> None: ...

    @property
    def _epoch_rows(self) -> int:
        return len(self.train_dataset)

    def _seed(self, number: int) -> None:
        """From the seed, the step and `number`, so that a resumed run draws what an unbroken one would."""
        seed = derived_seed(self.args.seed, self.state.global_step, number)
        (enable_full_determinism if self.args.full_determinism else set_seed)(seed)

    def _micro_step(self, inputs: dict[str, Any], counts: Any, last: bool, padding: bool = False) -> None:
        """A rank that has no rows for this turn runs a `padding` batch with no weight, so that none waits for it."""
        engine = self._engine
        with engine.accumulating(sync_gradients=last):
            if padding:
                engine.backward(0 * self._loss(engine.module, inputs, counts)[0])
            else:
                self._terms.append(("loss", self.training_step(engine.module, inputs, counts)))
        if not last:
            self._notify("on_substep_end")

    def _optimizer_step(self) -> Scores:
        """Returns the loss and its terms, summed over all micro-batches and ranks, and the gradient's norm."""
        own, numbers = (
            Counter[str](),
            torch.stack([term.float() for _, term in self._terms]).tolist() if self._terms else [],
        )
        for (name, _), number in zip(self._terms, numbers, strict=True):
            own[name] += number
        shares = distributed.gather_object(own)
        logs = {name: sum(terms[name] for terms in shares) for name in shares[0]}
        self._terms.clear()
        self._refuse_infinite(logs)
        self._engine.clip_gradients()
        self._notify("on_pre_optimizer_step")
        norm = self._engine.optimizer_step()
        if not math.isfinite(norm) and not self._engine.scaler.is_enabled():  # In fp16 it only skips the update.
            raise ErosError("the gradient is not finite. Lower learning_rate, and go on from the last checkpoint.")
        self._notify("on_optimizer_step")
        return {**logs, "grad_norm": norm if math.isfinite(norm) else None}

    def _refuse_infinite(self, logs: dict[str, Any]) -> None:
        if bad := [name for name, value in reversed(logs.items()) if not math.isfinite(value)]:
            raise ErosError(
                f"the {bad[0]} is {logs[bad[0]]} at step {self.state.global_step + 1}. Lower learning_rate, do without "
                "fp16, or scale any rewards down."
            )

    def _restore(self, checkpoint: Path | None) -> None:
        """Set the state, the data position, the optimizer and the schedule: anew, or from `checkpoint`."""
        args, step_rows = self.args, self.get_total_train_batch_size()
        state = self.state = checkpoints.read_state(checkpoint) if checkpoint else TrainerState()
        state.is_world_process_zero = distributed.is_main_process()
        state.is_local_process_zero = self.is_local_process_zero()
        position = self._position = Position(0, step_rows, args.seed, *self._fingerprints)
        self._keep_best.resumed_from, self._unlogged = checkpoint, list[Scores]()
        if checkpoint:
            self._load_weights(checkpoint)
            self._load_stage_state(checkpoint)
            earlier = checkpoints.read_position(checkpoint)
            position.rows = earlier.rows if earlier else self._rows_done()
            if earlier:
                position.validation_due = earlier.validation_due and bool(self._eval_table)
                checkpoints.warn_of_changes(earlier, position, state)
        left = max(0, self._steps_left(position.rows))
        state.max_steps = args.max_steps if args.max_steps > 0 else state.global_step + left
        state.num_train_epochs = math.ceil(state.max_steps * step_rows / self._epoch_rows)
        state.train_batch_size, self._saved_step = args.per_device_train_batch_size, state.global_step
        if self.lr_scheduler is self._own_scheduler:  # A second `train` needs a new one. A user's stays.
            self.lr_scheduler = None
        given = self.lr_scheduler
        self.create_optimizer_and_scheduler(state.max_steps)
        complete_optimizer(self.optimizer, self._engine.model)
        self._own_scheduler = None if given else self.lr_scheduler
        self.callback_handler.optimizer, self.callback_handler.lr_scheduler = self.optimizer, self.lr_scheduler
        if checkpoint:
            scaled = self._engine.scaler.is_enabled() and (checkpoint / SCALER_NAME).exists()
            parts = {OPTIMIZER_NAME: self.optimizer, SCHEDULER_NAME: self.lr_scheduler}
            checkpoints.load_parts(checkpoint, parts | ({SCALER_NAME: self._engine.scaler} if scaled else {}))

    def _begin(self, replaced: list[Path], restarted: bool) -> None:
        args, folder = self.args, Path(self.args.output_dir)
        if restarted:
            log.warning(f"the run in {folder} ended before its first checkpoint, so it starts again.")
        if distributed.is_main_process():
            if self._push_at_end:  # A missing token should show now, and not after days.
                hub.make_repository(self._repo_id, args.hub_private_repo)
            claim_output_dir(args, replaced)
            if resumed := self._keep_best.resumed_from:
                checkpoints.mark_superseded(folder, resumed)
            records.write_config(folder, args)
            records.drop_samples_after(folder, self.state.global_step)
        sizes = [(weights.numel(), weights.requires_grad) for weights in self.model.parameters()]
        trained, total = sum(size for size, learns in sizes if learns), sum(size for size, _ in sizes)
        where = f"{torch.get_num_threads()} CPU threads" if args.device.type == "cpu" else args.device
        if distributed.world_size() > 1:
            where = f"{distributed.world_size()} processes ({sharding() or 'ddp'}), the first on {where}"
        log.info(f"{self._stage} on {where}: {trained / 1e6:.1f}M of {total / 1e6:.1f}M weights are trained.")

    def _loop(self, validate_first: bool) -> None:
        state = self.state
        try:
            if validate_first:
                self._validate_and_save(save=state.global_step > 0)
            self._notify("on_epoch_begin")
            self._take_steps()
        except (Stopped, RewardError):
            self._save_progress()
            raise

    def _is_over(self) -> bool:
        """A run may have been resumed after it had stopped early."""
        state = self.state
        done = state.global_step >= state.max_steps or self.control.should_training_stop
        return done or out_of_patience(self.args, state)

    def _take_steps(self) -> None:
        while not self._is_over():
            self._notify("on_step_begin")
            self._terms.clear()
            rate = float(self.lr_scheduler.get_last_lr()[0])
            rows, logs = self._step(self._position.rows)
            self.lr_scheduler.step()
            self._end_step(rows, logs | {"learning_rate": rate})

    def _end_step(self, rows: int, logs: Scores) -> None:
        """Count a step of that many rows, and then log, validate and save as is due."""
        state, position, size = self.state, self._position, self._epoch_rows
        epoch = position.rows // size
        self._unlogged.append(logs)
        position.rows += rows
        state.global_step, state.epoch = state.global_step + 1, position.rows / size
        if self._saved_step == state.global_step - 1:
            self._prune()  # Only now has the latest checkpoint shown that its loss is finite.
        self._notify("on_step_end")
        if self.control.should_epoch_stop:
            position.rows += -position.rows % size
        epoch_ended = position.rows // size > epoch or self.control.should_training_stop
        if epoch_ended:
            self._notify("on_epoch_end")
        self._sync_control()
        if self.control.should_log:
            self._log_steps()
        if self.control.should_evaluate:
            self._validate_and_save(save=False)
        elif self.control.should_save:
            self._write_checkpoint()
        if epoch_ended and not self.control.should_training_stop:
            self._notify("on_epoch_begin")

    def _finish(self, minutes: float) -> None:
        folder, step, history = Path(self.args.output_dir), self._step_of_weights, validations(self.state)
        log.info(f"Saved the model of step {step} in {folder}, after {minutes:.1f} minutes of training.")
        with distributed.synchronized_errors():  # It also makes a next stage, on any rank, find all the files.
            self._prune()
            if history and distributed.is_main_process():
                records.write_results(folder, {"step": step, "start": history.get(0), "saved": history.get(step)})
        if self._wandb and distributed.is_main_process():
            self._wandb.log_model(folder)
        if self._push_at_end:
            self._notify("on_push_begin")
            if distributed.is_main_process():
                hub.push(folder, self._repo_id, self.args.hub_private_repo)

    def _validate_and_save(self, save: bool) -> None:
        self._position.validation_due = True
        self.evaluate()
        self._position.validation_due = False
        self._sync_control()
        if save or self.control.should_save:
            self._write_checkpoint()

    def _sync_control(self) -> None:
        """A user's callback may decide by its own clock, or on one rank only."""
        names = ("should_log", "should_evaluate", "should_save", "should_training_stop")
        flags = distributed.gather_object([getattr(self.control, name) for name in names])
        for name, wanted in zip(names, zip(*flags, strict=True), strict=True):
            setattr(self.control, name, any(wanted))

    def _log_steps(self) -> None:
        """The means over the steps since the last log."""
        self.log({name: value for name, value in means(self._unlogged).items() if value is not None})
        self._unlogged.clear()

    def _write_checkpoint(self) -> None:
        engine, step, parts = self._engine, self.state.global_step, {}
        if not self.args.save_only_model:
            parts = {OPTIMIZER_NAME: engine.optimizer_state(), SCHEDULER_NAME: self.lr_scheduler.state_dict()}
            parts |= {SCALER_NAME: engine.scaler.state_dict()} if engine.scaler.is_enabled() else {}
        with engine.gathered_parameters(), distributed.synchronized_errors():
            if not all(weights.isfinite().all() for weights in engine.model.parameters() if weights.requires_grad):
                raise ErosError(f"step {step} left weights that are not finite, and is not saved. Lower learning_rate.")
            if distributed.is_main_process():
                with checkpoints.writing_checkpoint(Path(self.args.output_dir, f"checkpoint-{step}")) as folder:
                    self._write_folder(folder)
                    self._save_stage_state(folder)
                    checkpoints.save_parts(folder, parts, self._position, self.state)
        self._saved_step = step
        self._notify("on_save")

    def _prune(self) -> None:
        if distributed.is_main_process():
            checkpoints.prune(Path(self.args.output_dir), self.args.save_total_limit, self.state.best_model_checkpoint)

    def _save_progress(self) -> None:
        if self._unlogged:
            self._log_steps()
        if self._saved_step < self.state.global_step:
            self._write_checkpoint()
        if self.state.global_step:
            resume = "" if self.args.save_only_model else " Go on from it with --resume_from_checkpoint last."
            log.info(f"Saved step {self.state.global_step}.{resume}")
