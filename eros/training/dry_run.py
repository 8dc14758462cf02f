"""What `--dry_run` prints in place of training."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from transformers import TrainerCallback, TrainerControl

from eros import distributed
from eros.terminal import log, printable

TRIAL_STEPS = 2
"""The last is timed, since the first also allocates."""
TRIAL_SAMPLES = 4


@contextmanager
def dry_run(trainer: Any) -> Iterator[None]:
    """Around the loop, which then takes the trial steps and does nothing else. After it, the forecast is printed."""
    callbacks = trainer.callback_handler.callbacks
    trial = TrialSteps()
    trainer.callback_handler.callbacks = [trial]
    trainer.args.eval_on_start = False
    try:
        yield
    finally:
        trainer.callback_handler.callbacks = callbacks
    trainer.state.global_step -= len(trial.starts)
    steps = max(0, trainer.state.max_steps - trainer.state.global_step)
    forecast = Forecast(len(trainer.train_dataset), len(trainer.eval_dataset or ()), steps, trial.seconds)
    with trainer.whole.gathered() as model, distributed.synchronized_errors():
        forecast = trainer.task.forecast(trainer, model, forecast)
    if distributed.is_main_process():
        print(*forecast.lines(trainer.args.device), sep="\n")
    log.info("That was a dry run: nothing was trained or written.")


class TrialSteps(TrainerCallback):
    """Real steps at a learning rate of 0, which take a run's time and memory and change no weight."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.seconds = 0.0

    def on_step_begin(self, *event: Any, optimizer: Any, **kwargs: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = 0.0
        self.starts.append(time.monotonic())

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **kwargs: Any) -> None:
        self.seconds = time.monotonic() - self.starts[-1]
        control.should_training_stop = len(self.starts) == TRIAL_STEPS


@dataclass
class Forecast:
    rows: int
    validation_rows: int
    steps: int
    step_seconds: float
    other_seconds: float = 0.0
    """What a whole run does before its first step."""
    cut: Mapping[str, int] | None = None
    """For each length limit, the training rows that it cuts."""
    samples: Sequence[tuple[str, Mapping[str, Any]]] = ()
    """Summaries, each with its rewards."""

    def lines(self, device: torch.device) -> list[str]:
        minutes = (self.steps * self.step_seconds + self.other_seconds) / 60
        lines = [
            f"rows: {self.rows} to train, {self.validation_rows} to validate",
            *(f"cut at {limit}: {count} rows" for limit, count in (self.cut or {}).items()),
            f"steps: {self.steps}, of about {self.step_seconds:.1f} seconds",
            f"time: about {minutes:.0f} minutes, without validation and saving",
            f"memory: {_peak_memory(device) / 2**30:.1f} GB on {device} so far; a longer batch takes more",
        ]
        for summary, rewards in self.samples:
            values = (f"{name} {'-' if value is None else format(value, '.3g')}" for name, value in rewards.items())
            lines += [f"sample: {' '.join(summary.split())}", f"  {', '.join(values)}"]
        return list(map(printable, lines))


def _peak_memory(device: torch.device) -> int:
    if device.type != "cpu":
        return torch.accelerator.max_memory_allocated(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
