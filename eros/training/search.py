"""A trial of `Trainer.hyperparameter_search` is a run of its own, on the data that was prepared once."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.trainer_utils import number_of_arguments

from eros.training.config import GROUPS, RunConfig
from eros.training.shards import WholeModel
from eros_extraction.errors import ErosError

_SHARED = "learning_rate num_train_epochs max_steps per_device_train_batch_size"


@contextmanager
def trial_run(trainer: Any, trial: Any) -> Iterator[None]:
    """Gives `trainer` the trial's options, a new model and a folder. A trial is Optuna's, or else a dict of options."""
    if trial is None:
        yield
        return
    args = trainer.args
    _apply(args, trial if isinstance(trial, dict) else trainer.hp_space(trial))
    trainer.model = trainer.task.model = trainer.task.new_model(initial_model(trainer.own_model_init, trial))
    trainer.whole = WholeModel(trainer.model, args.device)
    trainer.optimizer = None
    folder = args.output_dir
    if isinstance(trial, dict):
        args.output_dir = tempfile.mkdtemp(prefix="run-", dir=folder)
    else:
        args.output_dir = str(Path(folder, f"run-{trial.number}"))
    try:
        yield
    finally:
        args.output_dir = folder


def initial_model(model_init: Any, trial: Any = None) -> Any:
    if model_init is None:
        return None
    return model_init(trial) if number_of_arguments(model_init) else model_init()


def _apply(args: RunConfig, values: Mapping[str, Any]) -> None:
    """Raises ErosError for an option that a trial could not act on."""
    searchable = f"{_SHARED} {GROUPS['optimization']} {GROUPS['LoRA']} {args.SEARCHABLE}".split()
    for name, value in values.items():
        if name not in searchable:
            raise ErosError(f"hyperparameter_search cannot vary {name}. Choose from {', '.join(searchable)}.")
        setattr(args, name, value)
    if "head_learning_rate" not in values and not args.is_set("head_learning_rate"):
        args.head_learning_rate = args.default_head_learning_rate()
