"""A resumed run keeps the options that it began with, unless it is given others. Defaults change between releases."""

from pathlib import Path
from typing import Any

from eros.data.run_options import run_options, without_secrets
from eros.data.trust import is_trusted_reward
from eros.terminal import log
from eros.training.config import RunConfig
from eros_extraction.errors import ErosError
from eros_rewards.plugin import listed


def keep_options(args: RunConfig, checkpoint: Path) -> dict[str, Any]:
    """Set those of `args.KEPT_ON_RESUME` that were left open to the checkpoint's. Returns the ones that changed."""
    recorded = run_options(checkpoint)
    stored = {name: recorded.get(name, unrecorded) for name, unrecorded in args.KEPT_ON_RESUME.items()}
    if args.is_set("learning_rate") and args.learning_rate != stored["learning_rate"]:
        del stored["head_learning_rate"]  # It follows the new rate.
    left_open = {name: value for name, value in stored.items() if not args.is_set(name)}
    changed = {name: value for name, value in left_open.items() if value not in (None, getattr(args, name))}
    for spec in listed(changed.get("rewards")):
        if not is_trusted_reward(spec):
            raise ErosError(f"{checkpoint}: its run had the reward {spec}. Give that run's rewards again.")
    for name, value in changed.items():
        setattr(args, name, value)
    if changed:
        shown = (f"{name} {value}" for name, value in without_secrets(changed).items())
        log.info(f"The run keeps its own {', '.join(shown)}.")
    return changed
