"""Follows a run from its start to its end: `output_dir`, the position, seeds, signals and timed checkpoints."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, enable_full_determinism, set_seed
from transformers.trainer_pt_utils import get_model_param_count

from eros import distributed
from eros.data.run_options import without_secrets
from eros.model.manifest import refuse_foreign
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import subfolders
from eros.process import return_freed_memory
from eros.signals import Stopped, signals
from eros.terminal import log
from eros.training import checkpoints, records
from eros.training.checkpoints import Position
from eros.training.config import GROUPS, RunConfig
from eros.training.micro_batches import LossTerms, refuse_infinite
from eros.training.migrations import checkpoint_options, has_outdated_scores
from eros.training.setup import Setup
from eros.training.verdict import forget_validations, is_out_of_patience
from eros_extraction.errors import ErosError
from eros_rewards.scores import RewardError

SECONDS_BETWEEN_SAVES = 15 * 60
_ANNOUNCED = ("use_peft", "freeze_encoder", "bf16_if_supported", "learning_rate", "num_train_epochs", "warmup_steps")


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class RunIsOver(Exception):
    """Leaves `Trainer`'s loop, which would take one more step when it resumes a run that has ended."""


class RunCallback(TrainerCallback):
    """Takes over `output_dir`, seeds each step by its number, acts on a signal, and asks for timed checkpoints."""

    def __init__(self, setup: Setup, stage: str) -> None:
        self.setup = setup
        self.stage = stage
        self.resumed: Path | None = None
        self.replaced: list[Path] = []
        self.position = Position()
        self.abandons_steps = False
        """Whether a signal drops the step under way. Several ranks must finish it, or one would wait for another."""
        self.is_running = False
        self.lead_time = setup.lead_time
        self.terms = LossTerms()
        self.step = self.saved_step = self.logged_step = 0
        self.began = self.saved_at = self.stepped_at = 0.0

    def plan(self, checkpoint: Path | None, resuming: bool, is_sharded: bool, under_deepspeed: bool) -> None:
        """Check `output_dir`, and read where the run stands."""
        args = self.setup.args
        with distributed.synchronized_errors():
            self.replaced = checkpoints.files_to_replace(args, checkpoint, resuming)
            if isinstance(self.setup.model, SpanCopyModel):
                refuse_foreign(Path(args.output_dir), subfolders(self.setup.model))
        if checkpoint:
            checkpoints.check_resumable(checkpoint, under_deepspeed)
        self.resumed = checkpoint
        self.abandons_steps = distributed.world_size() == 1 and not is_sharded
        self.terms.sums.clear()
        self.position = checkpoints.read_position(checkpoint) if checkpoint else Position()
        is_due = self.position.validation_due or bool(checkpoint and has_outdated_scores(checkpoint))
        self.position.validation_due = is_due and args.eval_strategy != "no"

    def loop_arguments(self, args: Any) -> Any:
        """Return a copy of the trainer's arguments, in which `Trainer`'s loop leaves to eros what eros does itself."""
        config = self.setup.args
        validates_first = self.position.validation_due if self.resumed else config.eval_on_start
        copied = copy(args)
        vars(copied).update(
            save_total_limit=None,  # `Trainer` would delete any folder with a checkpoint's name.
            load_best_model_at_end=False,  # It would look for the best weights under its own file names.
            activation_checkpointing=False,
            logging_nan_inf_filter=False,
            data_seed=args.seed,
            eval_strategy=config.eval_strategy,
            eval_on_start=validates_first and not config.dry_run,
        )
        return copied

    @contextmanager
    def saving_if_stopped(self, save_checkpoint: Callable[[], None], notify: Callable[[str], None]) -> Iterator[None]:
        """Surround the loop. After a signal or a reward's failure, save the last complete step."""
        try:
            yield
        except RunIsOver:
            pass
        except (Stopped, RewardError) as error:
            signals.at_once = False
            if self.is_running and self.step:
                if self.saved_step < self.step:
                    save_checkpoint()
                resume = "" if self.setup.args.save_only_model else " Go on from it with --resume_from_checkpoint last."
                log.info(f"Saved step {self.step}.{resume}")
            if isinstance(error, Stopped):
                error.end_process()
            raise
        finally:
            signals.at_once = False
            if self.is_running:
                notify("on_train_end")

    def completed_logs(self, logs: dict[str, Any], state: TrainerState) -> dict[str, float]:
        """Return the finite numbers of `logs`. A step's logs gain the terms of its loss, which must be finite."""
        if "learning_rate" in logs:
            logs = logs | self.terms.take(state.global_step - self.logged_step)
            self.logged_step = state.global_step
            refuse_infinite(logs, state.global_step)
            if distributed.is_main_process():  # Only now has the latest checkpoint shown that its loss is finite.
                checkpoints.prune(self.setup.args, state)
        return {name: value for name, value in logs.items() if value is not None and math.isfinite(value)}

    def note_save(self, state: TrainerState) -> Position:
        """Note that a checkpoint is about to be saved, and return the position for it."""
        self.saved_step = state.global_step
        self.saved_at = monotonic()
        return self.position

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        config = self.setup.args
        state.compute_steps(args, state.max_steps)  # A resumed state brings the old run's intervals.
        earlier = self.position
        self.position = Position(distributed.world_size(), *self.setup.fingerprints, earlier.validation_due)
        if self.resumed:
            self._compare_with_checkpoint(self.resumed, earlier, state)
        elif chosen := [f"{name} {value}" for name in _ANNOUNCED if (value := self.setup.chosen.get(name))]:
            log.info(f"The defaults for this model and table are {', '.join(chosen)}.")
        folder = Path(config.output_dir)
        with distributed.synchronized_errors():
            if distributed.is_main_process():
                if self.replaced and not config.overwrite_output_dir:
                    log.warning(f"the run in {folder} ended before its first checkpoint, so it starts again.")
                checkpoints.claim_output_dir(folder, self.resumed, self.replaced)
                records.write_config(folder, config)
                records.drop_samples_after(folder, state.global_step)
                self.setup.data.write(folder)
        self._announce(kwargs["model"], config.device)
        self.step = self.saved_step = self.logged_step = state.global_step
        self.began = self.saved_at = self.stepped_at = monotonic()
        self.is_running = True

    def on_epoch_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.global_step >= state.max_steps or is_out_of_patience(self.setup.args, state):
            raise RunIsOver

    def on_step_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        with distributed.synchronized_errors():
            signals.check()
        seed = derived_seed(args.seed, state.global_step, distributed.rank())
        (enable_full_determinism if args.full_determinism else set_seed)(seed)
        signals.at_once = self.abandons_steps

    def on_pre_optimizer_step(self, *event: Any, **kwargs: Any) -> None:
        signals.at_once = False

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.step = state.global_step
        return_freed_memory(args.device.type)
        now = monotonic()
        next_step_ends = now + (now - self.stepped_at)
        self.stepped_at = now
        is_due = distributed.gather_object(next_step_ends - self.saved_at >= SECONDS_BETWEEN_SAVES)[0]
        self.position.timed = is_due and args.save_strategy != "no" and not control.should_save
        control.should_save |= self.position.timed

    def on_train_end(self, *event: Any, **kwargs: Any) -> None:
        self.is_running = False

    def _compare_with_checkpoint(self, checkpoint: Path, earlier: Position, state: TrainerState) -> None:
        """Say what has changed since the checkpoint, and forget the validations that no longer hold."""
        args = self.setup.args
        before = without_secrets(checkpoint_options(checkpoint, args))
        after = without_secrets(records.recorded_options(args))
        changed = [name for name in before if after.get(name, before[name]) != before[name]]
        shown = ", ".join(f"{name} from {before[name]} to {after[name]}" for name in changed)
        log.info(f"Resuming from {checkpoint}, with its options{f', but for these changes: {shown}' if shown else ''}.")
        now = self.position
        size = "per_device_train_batch_size"
        batch = before.get(size, after[size]) * (earlier.processes or now.processes)
        has_new_order = batch != after[size] * now.processes or {"seed", "gradient_accumulation_steps"} & set(changed)
        has_new_rows = earlier.train_data not in ("", now.train_data)
        if state.global_step >= state.max_steps or is_out_of_patience(args, state):
            grouped = " ".join(GROUPS.values()).split()
            idle = [name for name in changed if name in ("learning_rate", "rewards") or name not in grouped]
            if has_new_rows or (idle and "max_steps" not in changed):
                raise ErosError(
                    f"{checkpoint}: its run is over, so the new {'training data' if has_new_rows else idle[0]} would "
                    "have no effect. Raise max_steps or num_train_epochs; or start a new run in another output_dir."
                )
        if has_new_rows or has_new_order:
            log.warning(
                f"since the checkpoint, the {'training data' if has_new_rows else 'seed or the batch size'} has "
                f"changed. The run goes on from step {state.global_step}, with its weights, optimizer and schedule, "
                "but will differ from an unbroken one."
            )
        best = checkpoint.with_name(f"checkpoint-{state.best_global_step}")
        if earlier.train_data and earlier.validation_data != now.validation_data:
            forget_validations(state, "the validation data has changed")
        elif has_outdated_scores(checkpoint) or "metric_for_best_model" in changed:
            forget_validations(state, "the earlier validation scores no longer hold")
        elif state.best_global_step and not best.is_dir():
            forget_validations(state, f"{best} is gone")
        state.best_model_checkpoint = state.best_global_step and str(best)  # The run's folder may have moved.

    def _announce(self, model: torch.nn.Module, device: torch.device) -> None:
        where = f"{torch.get_num_threads()} CPU threads" if device.type == "cpu" else device
        if distributed.world_size() > 1:
            where = f"{distributed.world_size()} processes, the first on {where}"
        trained = get_model_param_count(model, trainable_only=True) / 1e6
        total = get_model_param_count(model) / 1e6
        log.info(f"{self.stage} on {where}: {trained:.1f}M of {total:.1f}M weights are trained.")
