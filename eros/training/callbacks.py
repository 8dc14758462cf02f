"""What happens around the steps of either stage: progress, `metrics.jsonl`, and keeping the best checkpoint."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from eros.data.tables import json_line
from eros.model.folder import METRICS_FILE
from eros.terminal import log, progress_bar
from eros.training.config import RunConfig
from eros_extraction.errors import ErosError

FEW_ROWS = 50


class Progress(TrainerCallback):
    """A bar with the time left, and a line with the `shown` numbers for each log."""

    def __init__(self, shown: Sequence[str]) -> None:
        self.shown = shown

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar = progress_bar("Training", state.max_steps, "step", state.global_step, hidden=args.disable_tqdm)

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if numbers := "  ".join(f"{name} {logs[name]:.4g}" for name in self.shown if name in logs):
            log.info(f"step {state.global_step}/{state.max_steps}  {numbers}")

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar.close()


class MetricsFile(TrainerCallback):
    """One line a logged step, with that step's validation in it. A resumed run starts from its checkpoint's lines."""

    path: Path | None = None

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        self.path = Path(args.output_dir, METRICS_FILE)
        self.path.write_bytes(b"")
        self.row: dict[str, Any] = {"step": 0}
        for logs in state.log_history:
            self._add(logs["step"], logs)

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # So no line holds validation alone, and no checkpoint leaves numbers behind that were never logged.
        control.should_log |= control.should_evaluate or control.should_save or control.should_training_stop

    def on_epoch_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        control.should_log |= control.should_evaluate or control.should_save

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._add(state.global_step, kwargs["logs"])

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.path = None

    def _add(self, step: int, logs: Mapping[str, Any]) -> None:
        if self.path is None or step == 0 or "train_runtime" in logs:
            return
        if step != self.row["step"]:
            self.row, self.row_start = {"step": step}, self.path.stat().st_size
        self.row |= {name: value for name, value in logs.items() if math.isfinite(value)}
        with self.path.open("r+b") as file:
            file.seek(self.row_start)
            file.write(json_line(self.row).encode() + b"\n")
            file.truncate()


class KeepBest(TrainerCallback):
    """Saves a checkpoint at each new best, and stops early. All that it knows is in the trainer's state."""

    training = warned = False
    resumed_from: Path | None = None

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.training = True
        state.compute_steps(args, state.max_steps)  # A resumed state brings the old run's intervals.
        if self.resumed_from and state.best_global_step:
            # The run's folder may have moved since.
            best = self.resumed_from.with_name(f"checkpoint-{state.best_global_step}")
            state.best_model_checkpoint = str(best)
            if not best.is_dir():
                log.warning(f"{best}, the best so far, is gone. The best is chosen from here on.")
                state.best_metric = state.best_global_step = state.best_model_checkpoint = None

    def on_evaluate(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not self.training or state.global_step == 0 or "eval_rows" not in kwargs["metrics"]:
            return
        sign = 1 if args.greater_is_better else -1
        if (value := kwargs["metrics"].get(best_metric_name(args))) is None:
            known = ", ".join(name.removeprefix("eval_") for name in kwargs["metrics"])
            raise ErosError(f"metric_for_best_model is {args.metric_for_best_model!r}. Set it to one of {known}.")
        if sign * value > (-math.inf if state.best_metric is None else sign * state.best_metric):
            if (
                state.best_metric is not None
                and (rows := kwargs["metrics"]["eval_rows"]) < FEW_ROWS
                and not self.warned
            ):
                self.warned = True
                log.warning(
                    f"the best checkpoint is chosen on {rows:.0f} validation rows, so mostly by chance. "
                    f"Give {FEW_ROWS} at least, and some hundreds if you can."
                )
            state.best_metric, state.best_global_step = value, state.global_step
            state.best_model_checkpoint = str(Path(args.output_dir, f"checkpoint-{state.global_step}"))
            control.should_save = True
        if out_of_patience(args, state) and not control.should_training_stop:
            log.info(
                f"Stopping early: no new best {best_metric_name(args)} in {args.early_stopping_patience} validations."
            )
            control.should_training_stop = True

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.training = False


def out_of_patience(args: RunConfig, state: TrainerState) -> bool:
    patience, best = args.early_stopping_patience, state.best_global_step or 0
    return patience is not None and sum(step > best for step in validations(state)) >= patience


def best_metric_name(args: RunConfig) -> str:
    return "eval_" + args.metric_for_best_model.removeprefix("eval_")


def validations(state: TrainerState) -> dict[int, dict[str, float]]:
    """Each validation so far, by step."""
    return {logs["step"]: logs for logs in state.log_history if "eval_rows" in logs}
