"""How long a run trains and warms up, where that was left open."""

import math

from eros import distributed
from eros.terminal import log
from eros.training.config import RunConfig

_ROWS_TO_SEE = 600
"""As many as in two epochs of the tables that the defaults were chosen on."""
_STEPS_PER_WARMUP_STEP = 12


def fit_epochs(args: RunConfig, rows: int, most: int) -> None:
    """A small table gets more than the default, and up to `most`."""
    epochs = min(math.ceil(_ROWS_TO_SEE / rows), most)
    if epochs > args.num_train_epochs and not args.is_set("num_train_epochs") and args.max_steps < 0:
        args.num_train_epochs = float(epochs)


def announce_epochs(args: RunConfig) -> None:
    """If they were fitted. Only a run that starts anew knows that no checkpoint will bring its own."""
    epochs = args.num_train_epochs
    if not args.is_set("num_train_epochs") and epochs != args.LATE_DEFAULTS.get("num_train_epochs", epochs):
        log.info(f"For so small a table the default is {epochs:g} epochs. --num_train_epochs sets another number.")


def fit_warmup(args: RunConfig, rows: int) -> None:
    """For a run on `Trainer`'s loop, which counts its steps only once it has begun."""
    if not args.is_set("warmup_steps"):
        batch = args.per_device_train_batch_size * args.gradient_accumulation_steps * distributed.world_size()
        steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * math.ceil(rows / batch))
        args.warmup_steps = steps // _STEPS_PER_WARMUP_STEP
