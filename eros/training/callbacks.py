"""Reports on a run: the progress bar, `metrics.jsonl`, W&B's artifact, and a dry run's forecast."""

import fnmatch
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, TrainerControl, TrainerState
from transformers.integrations import WandbCallback
from transformers.integrations.integration_utils import WandbLogModel
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK
from transformers.trainer_callback import CallbackHandler

from eros import distributed
from eros.data.tables import json_line
from eros.model.folder import METRICS_FILE
from eros.model.manifest import recording
from eros.model.sharing import public_view
from eros.process import peak_memory
from eros.terminal import log, printable, progress_bar
from eros.training.config import RunConfig
from eros.training.rewards import dry_run_lines
from eros.training.setup import Setup
from eros.training.shards import Gatherer

_TRIAL_STEPS = 2
"""A dry run times the last of these steps, since the first also allocates memory."""


class Progress(TrainerCallback):
    """Shows a bar with the time left, and a line for each log with the numbers that match a pattern of `shown`."""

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
    """Writes a line for each logged step, with that step's validation. A resumed run starts from its checkpoint's."""

    def __init__(self) -> None:
        self.file: Any = None
        self.closing = ExitStack()
        self.row: dict[str, Any] = {}
        self.row_start = 0

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.closing.enter_context(recording(Path(args.output_dir), METRICS_FILE))
            self.file = self.closing.enter_context(Path(args.output_dir, METRICS_FILE).open("wb", 0))  # noqa: SIM115
            self.row = {"step": 0}
            for logs in state.log_history:
                self._add(logs["step"], logs)

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # No line may hold validation alone, and no checkpoint may leave numbers behind that were never logged.
        control.should_log |= control.should_evaluate or control.should_save or control.should_training_stop

    on_epoch_end = on_step_end

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._add(state.global_step, kwargs["logs"])

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.closing.close()
        self.file = None

    def _add(self, step: int, logs: Mapping[str, Any]) -> None:
        if self.file is None or step == 0 or "train_runtime" in logs:
            return
        if step != self.row["step"]:
            self.row = {"step": step}
            self.row_start = self.file.tell()
        self.row |= {name: value for name, value in logs.items() if math.isfinite(value)}
        self.file.seek(self.row_start)
        self.file.write(json_line(self.row).encode() + b"\n")
        self.file.truncate()


class WandbFolderCallback(WandbCallback):
    """For `WANDB_LOG_MODEL`, transformers would have another `Trainer` save the model, which loses eros's parts."""

    def on_train_end(self, *event: Any, **kwargs: Any) -> None:
        """The model is not saved yet. The trainer calls `log_model` once it is."""

    def log_model(self, folder: Path, include_terms: bool) -> None:
        import wandb

        if wandb.run and WandbLogModel(os.getenv("WANDB_LOG_MODEL", "false")).is_enabled:
            artifact = wandb.Artifact(f"model-{wandb.run.id}", type="model", metadata={"final_model": True})
            with public_view(folder, include_terms) as view:
                artifact.add_dir(str(view))
                wandb.run.log_artifact(artifact, aliases=["final_model"])


def replace_stock_callbacks(handler: CallbackHandler, given: Sequence[Any]) -> list[TrainerCallback]:
    """Put eros's callbacks in place of transformers', and return those callbacks that the user has not `given`."""
    handler.remove_callback(PrinterCallback)
    handler.remove_callback(DEFAULT_PROGRESS_CALLBACK)
    handler.callbacks = [
        WandbFolderCallback() if type(found) is WandbCallback else found for found in handler.callbacks
    ]
    return [found for found in handler.callbacks if found not in given and type(found) not in given]


class TrialSteps(TrainerCallback):
    """Takes real steps at a learning rate of 0, which need a run's time and memory and change no weight."""

    def __init__(self) -> None:
        self.state = TrainerState()
        self.starts: list[float] = []
        self.seconds = 0.0

    def on_step_begin(self, args: Any, state: TrainerState, *event: Any, optimizer: Any, **kwargs: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = 0.0
        self.state = state
        self.starts.append(monotonic())

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **kwargs: Any) -> None:
        self.seconds = monotonic() - self.starts[-1]
        control.should_training_stop = len(self.starts) == _TRIAL_STEPS


@contextmanager
def dry_run(setup: Setup, gatherer: Gatherer, handler: CallbackHandler, lead_time: float) -> Iterator[None]:
    """Have the loop take only trial steps, and print a forecast. A real run takes `lead_time` before its first step."""
    callbacks = handler.callbacks
    handler.callbacks = [trial := TrialSteps()]
    try:
        yield
    finally:
        handler.callbacks = callbacks
    trial.state.global_step -= len(trial.starts)
    steps = max(0, trial.state.max_steps - trial.state.global_step)
    device = setup.args.device
    memory = peak_memory() if device.type == "cpu" else torch.accelerator.max_memory_allocated(device)
    with gatherer.gathered() as model, distributed.synchronized_errors():
        cuts, samples = dry_run_lines(setup, model.model if setup.policy else model, trial.state)
    lines = [
        f"rows: {len(setup.train)} to train, {len(setup.validation or ())} to validate",
        *cuts,
        f"steps: {steps}, of about {trial.seconds:.1f} seconds",
        f"time: about {(steps * trial.seconds + lead_time) / 60:.0f} minutes, without validation and saving",
        f"memory: {memory / 2**30:.1f} GB on {device} so far; a longer batch takes more",
        *samples,
    ]
    if distributed.is_main_process():
        print(*map(printable, lines), sep="\n")
    log.info("That was a dry run: nothing was trained or written.")
