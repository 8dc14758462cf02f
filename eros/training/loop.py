"""The one training loop: steps, logs, validation, checkpoints and signals, on one rank or many.

`Trainer` supplies the callbacks, trackers, state and schedule. Its own loop is not used: it writes checkpoints in
place, repeats rows to even out the ranks, and cannot take a step of several updates.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import (
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    enable_full_determinism,
    set_seed,
)
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME

from eros import distributed
from eros.evaluation.metrics import Scores, means
from eros.extraction.errors import ErosError
from eros.extraction.pretrained import set_kernels
from eros.rewards.scoring import RewardError
from eros.stopping import Stopped
from eros.terminal import log
from eros.training import checkpoints
from eros.training.callbacks import out_of_patience
from eros.training.checkpoints import Position
from eros.training.engines.ddp import Engine
from eros.training.launcher import check_model, engine_class
from eros.training.optimizer import build_optimizer
from eros.training.run import Run, prefixed


def build_engine(run: Run, trained: nn.Module) -> Engine:
    """`trained` is the run's model, or holds it."""
    check_model(run.model.backbone.config)
    if run.args.activation_checkpointing:
        run.model.backbone.activation_checkpointing_enable()
    optimizer = build_optimizer(trained.to(run.args.device), run.args)
    set_kernels(trained, run.args.use_kernels)
    return engine_class()(trained, optimizer, run.args, run.precision)


def seed_everything(args: Any, *numbers: int) -> None:
    """From the run's seed and these, so that a resumed run draws what an unbroken one would, plugins included."""
    seed = int(np.random.SeedSequence([args.seed, *numbers]).generate_state(1)[0])
    (enable_full_determinism if args.full_determinism else set_seed)(seed)


class LoopTrainer(Trainer):
    """A subclass gives `_step` and `evaluate`, and says how its rows make steps."""

    control: TrainerControl
    state: TrainerState
    lr_scheduler: Any

    def __init__(self, run: Run, engine: Engine, callbacks: list[TrainerCallback], **data: Any) -> None:
        self._run, self._engine, self._unlogged = run, engine, list[Scores]()
        super().__init__(run.model, run.args, callbacks=callbacks, optimizers=(engine.optimizer, None), **data)
        self.remove_callback(PrinterCallback if run.args.disable_tqdm else ProgressCallback)

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write a folder that the commands, and the next stage, load by its path alone. Every rank must call it."""
        folder = Path(output_dir or self.args.output_dir)
        with self._engine.whole(), distributed.synchronized_errors(), checkpoints.failures_explained(folder):
            if distributed.is_main_process():
                self._write_model(folder)

    def push_to_hub(self, commit_message: str | None = None) -> str:
        """Upload the model to `args.hub_model_id`, where it loads by that name. Returns its address."""
        with self._engine.whole(), distributed.synchronized_errors():
            address = self._run.push(self.state, commit_message) if distributed.is_main_process() else ""
        return distributed.gather_object(address)[0]

    @property
    def _rows_per_step(self) -> int:
        """Over all ranks."""
        raise NotImplementedError

    @property
    def _epoch_rows(self) -> int:
        return len(self.train_dataset)

    def _steps_left(self, rows_done: int) -> int:
        """Until `num_train_epochs` are over."""
        raise NotImplementedError

    def _rows_at(self, checkpoint: Path) -> int:
        """The position of a checkpoint that does not state it."""
        raise NotImplementedError

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        """Returns how many rows it took, and its numbers to log, which are the same on all ranks.

        If it raises Stopped or RewardError, no weight may have changed.
        """
        raise NotImplementedError

    def _write_model(self, folder: Path) -> None:
        self._run.save(folder, self.state)

    def _write_training(self, folder: Path) -> None:
        """What else a checkpoint needs to be resumed."""

    def _load_weights(self, folder: Path) -> None:
        self._run.load_weights(folder)

    def _load_training(self, folder: Path) -> None: ...

    def _run_to_the_end(self, resume_from_checkpoint: str | Path | bool | None) -> dict[str, Any]:
        """Train, go back to the best checkpoint, and save. Returns what `eval_results.json` holds."""
        run = self._run
        with distributed.synchronized_errors():
            checkpoint = run.checkpoint_to_resume(resume_from_checkpoint)
            self._take_position(checkpoint)
        with distributed.synchronized_errors():
            run.begin(checkpoint)
        self._notify("on_train_begin")
        with run.signals.caught():
            try:
                with self._engine.running():
                    self._steps(validate_first=self._position.validation_due if checkpoint else self.args.eval_on_start)
            except Stopped as stop:
                stop.end_process()
            self._notify("on_train_end")
            with distributed.synchronized_errors():
                if best := run.best_checkpoint(self.state):
                    self._load_weights(best)
            self.save_model()
        with distributed.synchronized_errors():
            self._prune()
        return run.finish(self.state)

    def _take_position(self, checkpoint: Path | None) -> None:
        args, run = self.args, self._run
        self.state = checkpoints.read_state(checkpoint) if checkpoint else TrainerState()
        self.state.is_world_process_zero, self.state.is_local_process_zero = (
            distributed.is_main_process(),
            self.is_local_process_zero(),
        )
        self._position = Position(0, self._rows_per_step, args.seed, *run.fingerprints)
        if checkpoint:
            self._load_weights(checkpoint)
            self._load_training(checkpoint)
            earlier = checkpoints.read_position(checkpoint)
            self._position.rows = earlier.rows if earlier else self._rows_at(checkpoint)
            if earlier:
                self._position.validation_due = earlier.validation_due and bool(run.tables[1])
                run.note_changes(earlier, self._position, self.state)
        left = max(0, self._steps_left(self._position.rows))
        self.state.max_steps = args.max_steps if args.max_steps > 0 else self.state.global_step + left
        self.state.num_train_epochs = math.ceil(self.state.max_steps * self._rows_per_step / self._epoch_rows)
        self.state.train_batch_size, self._saved_step = args.per_device_train_batch_size, self.state.global_step
        self.lr_scheduler = None
        self.callback_handler.lr_scheduler = self.create_scheduler(self.state.max_steps)
        if checkpoint:
            scaled = self._engine.scaler.is_enabled() and (checkpoint / SCALER_NAME).exists()
            parts = {OPTIMIZER_NAME: self.optimizer, SCHEDULER_NAME: self.lr_scheduler}
            checkpoints.load_parts(checkpoint, parts | ({SCALER_NAME: self._engine.scaler} if scaled else {}))

    def _steps(self, validate_first: bool) -> None:
        state = self.state
        try:
            if validate_first:
                self._validate_and_save(save=state.global_step > 0)
            self._notify("on_epoch_begin")
            while state.global_step < state.max_steps and not self.control.should_training_stop:
                if out_of_patience(self.args, state):  # It was resumed after it had stopped early.
                    break
                self._advance()
        except (Stopped, RewardError):
            self._keep_progress()
            raise

    def _advance(self) -> None:
        state, position, size = self.state, self._position, self._epoch_rows
        self._notify("on_step_begin")
        rate, epoch = float(self.lr_scheduler.get_last_lr()[0]), position.rows // size
        rows, logs = self._step(position.rows)
        self._unlogged.append(logs | {"learning_rate": rate})
        self.lr_scheduler.step()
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
        self._agree_on_control()
        if self.control.should_log:
            self._log_steps()
        if self.control.should_evaluate:
            self._validate_and_save(save=False)
        elif self.control.should_save:
            self._write_checkpoint()
        if epoch_ended and not self.control.should_training_stop:
            self._notify("on_epoch_begin")

    def _validate_and_save(self, save: bool) -> None:
        self._position.validation_due = True
        self.evaluate()
        self._position.validation_due = False
        self._agree_on_control()
        if save or self.control.should_save:
            self._write_checkpoint()

    def _agree_on_control(self) -> None:
        """A user's callback may decide by its own clock, or on one rank only."""
        names = ("should_log", "should_evaluate", "should_save", "should_training_stop")
        constraints = distributed.gather_object([getattr(self.control, name) for name in names])
        for name, wanted in zip(names, zip(*constraints, strict=True), strict=True):
            setattr(self.control, name, any(wanted))

    def _log_steps(self) -> None:
        """The means over the steps since the last log."""
        self.log({name: value for name, value in means(self._unlogged).items() if value is not None})
        self._unlogged.clear()

    def _report(self, scores: Scores, prefix: str) -> dict[str, float]:
        logs, metrics = prefixed(scores, prefix)
        self.log(logs)
        self._notify("on_evaluate", metrics)
        return metrics

    def _notify(self, event: str, *details: Any) -> None:
        self.control = getattr(self.callback_handler, event)(self.args, self.state, self.control, *details)

    def _write_checkpoint(self) -> None:
        engine, step, parts = self._engine, self.state.global_step, {}
        if not self.args.save_only_model:
            parts = {OPTIMIZER_NAME: engine.optimizer_state(), SCHEDULER_NAME: self.lr_scheduler.state_dict()}
            parts |= {SCALER_NAME: engine.scaler.state_dict()} if engine.scaler.is_enabled() else {}
        with engine.whole(), distributed.synchronized_errors():
            if not all(weights.isfinite().all() for weights in engine.model.parameters() if weights.requires_grad):
                raise ErosError(f"step {step} left weights that are not finite, and is not saved. Lower learning_rate.")
            if distributed.is_main_process():
                with checkpoints.writing_checkpoint(self._run.folder / f"checkpoint-{step}") as folder:
                    self._write_model(folder)
                    for name, part in parts.items():
                        torch.save(part, folder / name)
                    self._write_training(folder)
                    checkpoints.write_position(folder, self._position)
                    self.state.save_to_json(str(folder / TRAINER_STATE_NAME))
        self._saved_step = step
        self._notify("on_save")

    def _prune(self) -> None:
        if distributed.is_main_process():
            checkpoints.prune(self._run.folder, self.args.save_total_limit, self.state.best_model_checkpoint)

    def _keep_progress(self) -> None:
        if self._unlogged:
            self._log_steps()
        if self._saved_step < self.state.global_step:
            self._write_checkpoint()
        if self.state.global_step:
            resume = "" if self.args.save_only_model else " Go on from it with --resume_from_checkpoint last."
            log.info(f"Saved step {self.state.global_step}.{resume}")
