"""The one place that launches a run, for the recipes and for the commands that train."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import joblib
import psutil
import torch

from eros.process import as_command, quieten_libraries
from eros.training.config import RunConfig
from eros.training.parsing import parse_config
from eros.training.run_folder import files_to_replace, find_checkpoint


def launch(
    config: type[RunConfig], trainer: Callable[..., Any], argv: Sequence[str] | None = None, program: str | None = None
) -> None:
    """Read the options, train and save. Bad input ends the process with one message and a non-zero status."""
    with as_command():
        quieten_libraries()
        _use_all_cores()
        args = parse_config(config, sys.argv[1:] if argv is None else argv, program)
        # `train` checks this too, but only after the data has been prepared.
        files_to_replace(args, find_checkpoint(args, args.resume_from_checkpoint))
        trainer(args=args).train()


def _use_all_cores() -> None:
    """`accelerate launch` sets OMP_NUM_THREADS to 1 when nobody asked, which leaves a CPU run on one core."""
    if os.environ.get("OMP_NUM_THREADS") != "1" or "WORLD_SIZE" in os.environ:
        return
    with suppress(psutil.Error):
        launcher = psutil.Process(os.getppid())
        command = " ".join(launcher.cmdline()).replace("-", "_")
        asked = "OMP_NUM_THREADS" in launcher.environ() or "num_cpu_threads_per_process" in command
        if "accelerate" in command and "ACCELERATE_USE_CPU" in os.environ and not asked:
            # joblib heeds a container's quota. Two threads still help where the two "cores" are one in hardware.
            torch.set_num_threads(max(joblib.cpu_count(only_physical_cores=True), min(2, joblib.cpu_count())))
