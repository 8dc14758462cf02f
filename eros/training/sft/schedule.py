"""How long stage one trains and warms up, where that was left open."""

import math

from eros import distributed
from eros.terminal import log
from eros.training.sft.config import SFTConfig

_ROWS_TO_SEE = 600
"""As many as in two epochs of the tables that the other defaults were chosen on."""
_MOST_EPOCHS = 12
_STEPS_PER_WARMUP_STEP = 12


def fit_schedule(args: SFTConfig, rows: int, is_chat: bool) -> None:
    """A chat model can summarize already, and has not been measured with more epochs."""
    epochs = min(_ROWS_TO_SEE // rows, _MOST_EPOCHS)
    if epochs > args.num_train_epochs and not (args.is_set("num_train_epochs") or args.max_steps > 0 or is_chat):
        args.num_train_epochs = float(epochs)
        log.info(f"The table has only {rows} rows, so the default is {epochs} epochs. --num_train_epochs sets others.")
    if not args.is_set("warmup_steps"):
        args.warmup_steps = _steps(args, rows) // _STEPS_PER_WARMUP_STEP


def _steps(args: SFTConfig, rows: int) -> int:
    batch = args.per_device_train_batch_size * args.gradient_accumulation_steps * distributed.world_size()
    return args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * math.ceil(rows / batch))
