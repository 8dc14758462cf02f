"""Which checkpoint is the best, and when to stop looking for a better one. All that is known is in `TrainerState`."""

import math
from collections.abc import Mapping
from pathlib import Path

from transformers import TrainerControl, TrainerState

from eros.terminal import log
from eros.training.config import RunConfig
from eros.training.inputs import check_best_metric

FEW_ROWS = 50


def keep_best(args: RunConfig, state: TrainerState, control: TrainerControl, metrics: Mapping[str, float]) -> None:
    """After a validation: ask for a checkpoint at a new best, and stop early. `Trainer` saves only on its schedule."""
    check_best_metric(args, [name.removeprefix("eval_") for name in metrics])
    sign = 1 if args.greater_is_better else -1
    value = metrics[best_metric_name(args)]
    if sign * value > (-math.inf if state.best_metric is None else sign * state.best_metric):
        state.best_metric = value
        state.best_global_step = state.global_step
        state.best_model_checkpoint = str(Path(args.output_dir, f"checkpoint-{state.global_step}"))
        control.should_save = True
    if out_of_patience(args, state) and not control.should_training_stop:
        log.info(f"Stopping early: no new best {best_metric_name(args)} in {args.early_stopping_patience} validations.")
        control.should_training_stop = True


def warn_of_few_rows(args: RunConfig, rows: int) -> None:
    if 0 < rows < FEW_ROWS and args.eval_strategy != "no":
        log.warning(
            f"the best checkpoint is chosen on {rows} validation rows, so mostly by chance. "
            f"Give {FEW_ROWS} at least, and some hundreds if you can."
        )


def find_best_again(state: TrainerState, resumed: Path) -> None:
    """The run's folder may have moved since the checkpoint `resumed`."""
    if state.best_global_step:
        best = resumed.with_name(f"checkpoint-{state.best_global_step}")
        state.best_model_checkpoint = str(best)
        if not best.is_dir():
            log.warning(f"{best}, the best so far, is gone. The best is chosen from here on.")
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None


def out_of_patience(args: RunConfig, state: TrainerState) -> bool:
    since_best = sum(step > (state.best_global_step or 0) for step in validations(state))
    return args.early_stopping_patience is not None and since_best >= args.early_stopping_patience


def saved_step(args: RunConfig, state: TrainerState) -> int:
    """That of the weights which a run ends with."""
    return (args.load_best_model_at_end and state.best_global_step) or state.global_step


def best_metric_name(args: RunConfig) -> str:
    return "eval_" + args.metric_for_best_model.removeprefix("eval_")


def validations(state: TrainerState) -> dict[int, dict[str, float]]:
    """Each validation so far, by step."""
    return {logs["step"]: logs for logs in state.log_history if "eval_rows" in logs}
