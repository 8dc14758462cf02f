"""The one place that launches a run, for the recipes and for the commands that train."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import joblib
import torch

from eros import distributed
from eros.matmul import choose_matmul_backend
from eros.process import as_command, map_tensors, quiet_libraries
from eros.terminal import log
from eros.training.config import RunConfig
from eros.training.frozen_encoder import leave_encoder_open
from eros.training.parser import parse_config
from eros.training.precision import leave_open
from eros.training.resumed_options import keep_options
from eros.training.run_folder import plan_start


def launch(
    config: type[RunConfig], trainer: Callable[..., Any], argv: Sequence[str] | None = None, program: str | None = None
) -> None:
    """Read the options, train and save. Bad input ends the process with one message and a non-zero status.

    Args:
        config: The class of the options, such as `SFTConfig`.
        trainer: The trainer's class, which is called with `args` alone.
        argv: The flags. Default: those of the command line.
        program: The name that `--help` shows.
    """
    with as_command():
        quiet_libraries()
        _mend_launch()
        choose_matmul_backend()
        args = parse_config(config, sys.argv[1:] if argv is None else argv, program)
        # `train` checks this too, but only after the data has been prepared.
        checkpoint, _ = plan_start(args, args.resume_from_checkpoint)
        if checkpoint:  # Likewise, so that no reward is loaded and no row prepared in vain.
            keep_options(args, checkpoint)
        leave_open(args, checkpoint)
        leave_encoder_open(args, checkpoint)
        run = trainer(args=args)
        if not hasattr(args, "rewards") and not getattr(run.run_config, "freeze_encoder", False):
            map_tensors()
        run.train()
        distributed.disconnect()


def _mend_launch() -> None:
    """`accelerate launch` leaves each process one CPU thread when nobody asked, and can drop `num_processes`."""
    if "ACCELERATE_MIXED_PRECISION" not in os.environ:  # The launcher always sets it.
        return
    if not distributed.launched() and "MASTER_PORT" in os.environ:
        log.warning(
            "several processes seem to be asked for, but `accelerate launch` started one. "
            "Give it --config_file accelerate_configs/multi_cpu.yaml, or multi_gpu.yaml."
        )
    if os.environ.get("OMP_NUM_THREADS") == "1" and "MKL_NUM_THREADS" not in os.environ:
        # joblib heeds a container's quota. Two threads still help where the two "cores" are one in hardware.
        cores = max(joblib.cpu_count(only_physical_cores=True), min(2, joblib.cpu_count()))
        torch.set_num_threads(max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
