"""What happens around the steps of every stage: seeds and signals, progress, and `metrics.jsonl`."""

import fnmatch
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from transformers import TrainerCallback, TrainerControl, TrainerState, enable_full_determinism, set_seed

from eros import distributed
from eros.data.tables import json_line
from eros.model.folder import METRICS_FILE
from eros.model.manifest import recording, write_record
from eros.process import return_freed_memory
from eros.signals import signals
from eros.terminal import log, progress_bar
from eros.training.best import out_of_patience
from eros.training.config import RunConfig

SECONDS_BETWEEN_SAVES = 15 * 60


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class RunIsOver(Exception):
    """Leaves `Trainer`'s loop, which would take one more step when it resumes a run that has ended."""


class Steps(TrainerCallback):
    """Seeds each step by its number, so that a checkpoint needs no random state, and acts on a signal.

    `begin` is called once the checkpoint, if any, has loaded. With `abandons`, a signal drops the step that is under
    way. Several ranks must finish it, or one would wait for the other.
    """

    def __init__(self, config: RunConfig, begin: Callable[[], None]) -> None:
        self.config = config
        self.begin = begin
        self.abandons = False
        self.running = False

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.begin()
        self.running = True

    def on_epoch_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.global_step >= state.max_steps or out_of_patience(self.config, state):
            raise RunIsOver

    def on_step_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        with distributed.synchronized_errors():
            signals.check()
        seed = derived_seed(args.seed, state.global_step, distributed.rank())
        (enable_full_determinism if args.full_determinism else set_seed)(seed)
        signals.at_once = self.abandons

    def on_pre_optimizer_step(self, *event: Any, **kwargs: Any) -> None:
        signals.at_once = False

    def on_step_end(self, args: RunConfig, *event: Any, **kwargs: Any) -> None:
        return_freed_memory(args.device.type)

    def on_train_end(self, *event: Any, **kwargs: Any) -> None:
        self.running = False


class SaveTimer(TrainerCallback):
    """Asks for a checkpoint when the next step would end too long after the last checkpoint."""

    def __init__(self) -> None:
        self.timed_step: int | None = None
        self.last_save = self.last_step = 0.0

    def on_train_begin(self, *event: Any, **kwargs: Any) -> None:
        self.timed_step = None
        self.last_save = self.last_step = monotonic()

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        now = monotonic()
        next_step_ends = now + (now - self.last_step)
        self.last_step = now
        is_due = distributed.gather_object(next_step_ends - self.last_save >= SECONDS_BETWEEN_SAVES)[0]
        if is_due and args.save_strategy != "no" and not (control.should_save or control.should_training_stop):
            control.should_save = True
            self.timed_step = state.global_step

    def on_save(self, *event: Any, **kwargs: Any) -> None:
        self.last_save = monotonic()


class Progress(TrainerCallback):
    """A bar with the time left, and a line for each log with the numbers that match a pattern of `shown`."""

    def __init__(self, shown: Sequence[str]) -> None:
        self.shown = shown
        self.bar = progress_bar("Training", 0, hidden=True)

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar = progress_bar("Training", state.max_steps, "step", state.global_step, hidden=args.disable_tqdm)

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        names = [name for pattern in self.shown for name in fnmatch.filter(logs, pattern)]
        if numbers := "  ".join(f"{name} {logs[name]:.4g}" for name in names):
            log.info(f"step {state.global_step}/{state.max_steps}  {numbers}")

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar.close()


class MetricsFile(TrainerCallback):
    """One line a logged step, with that step's validation in it. A resumed run starts from its checkpoint's lines."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.row: dict[str, Any] = {}
        self.row_start = 0

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        self.path = Path(args.output_dir, METRICS_FILE)
        write_record(self.path.parent, METRICS_FILE, b"")
        self.row = {"step": 0}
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
            self.row = {"step": step}
            self.row_start = self.path.stat().st_size
        self.row |= {name: value for name, value in logs.items() if math.isfinite(value)}
        with recording(self.path.parent, METRICS_FILE), self.path.open("r+b") as file:
            file.seek(self.row_start)
            file.write(json_line(self.row).encode() + b"\n")
            file.truncate()
