"""What `--dry_run` prints in place of training."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from eros.terminal import printable

TRIAL_STEPS = 2
"""The last is timed, since the first also allocates."""
TRIAL_SAMPLES = 4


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
    import resource  # Only Unix has it.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
