"""A config, and what was passed in Python, to the tables, validation, trackers and LoRA config of a run."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from peft import LoraConfig
from transformers import IntervalStrategy
from transformers.integrations import get_reporting_integration_callbacks
from transformers.trainer_utils import SaveStrategy
from trl import ModelConfig, get_peft_config

from eros import distributed
from eros.data.columns import remembered_columns
from eros.data.tables import Table, read_dataset, read_table, table_of
from eros.model.lineage import refuse_unfinished
from eros.terminal import log
from eros.training.config import GROUPS, RunConfig
from eros.training.run_folder import check_output_dir
from eros.training.shards import check_launcher
from eros_extraction.errors import ErosError, first_line

Rows = Iterable[Mapping[str, Any]]
Config = TypeVar("Config", bound=RunConfig)

_INSTEAD = {
    "compute_loss_func": "Override compute_loss.",
    "preprocess_logits_for_metrics": "Use compute_metrics, which gets predictions and no logits.",
}


def read_inputs(
    given: Config, model: Any, train: Rows | None, validation: Rows | None
) -> tuple[Config, Table, Table | None]:
    """Check the options and the output folder. Returns a copy of the config, for the run to resolve, and the tables."""
    args = copy(given)
    if isinstance(model, str | Path):
        args.model_name_or_path = str(model)
    elif model is not None:
        args.model_name_or_path = getattr(model, "backbone", model).config.name_or_path or "a model in memory"
    check_launcher()
    distributed.connect(args.ddp_timeout)
    _check_trackers(args)
    check_output_dir(args, model_is_read=isinstance(model, str | Path | None))
    if isinstance(model, str | Path | None):
        refuse_unfinished(args.model_name_or_path)
    train_table = _table(args, train, "train")
    if train_table is None:
        raise ErosError("there is no training data. Give --train_file or --dataset_name.")
    for role, name in remembered_columns([args.model_name_or_path]).items():
        if getattr(args, f"{role}_column", "") is None and name in train_table.header:
            setattr(args, f"{role}_column", name)
    if (most := args.max_train_samples) and most < train_table.count:
        log.info(f"Training on the first {most} of {train_table.count} rows.")
        whole = train_table
        train_table = Table(whole.source, lambda: islice(whole.rows, most))
    eval_table = _table(args, validation, "validation")
    _resolve_validation(args, has_data=eval_table is not None)
    return args, train_table, eval_table


def refuse_arguments(
    where: str, given: Mapping[str, Any], allowed: Sequence[str] = (), advice: str = "Leave it out."
) -> None:
    for name, value in given.items():
        if value is not None and name not in allowed:
            raise ErosError(f"{where} does not take {name}. {_INSTEAD.get(name, advice)}")


def check_best_metric(args: RunConfig, known: Sequence[str]) -> None:
    if args.metric_for_best_model.removeprefix("eval_") not in known:
        raise ErosError(
            f"metric_for_best_model is {args.metric_for_best_model!r}. Set it to one of {', '.join(known)}."
        )


def _resolve_validation(args: RunConfig, has_data: bool) -> None:
    args.eval_strategy = IntervalStrategy(args.eval_strategy or ("steps" if has_data else "no"))
    if not has_data:
        args.eval_on_start = False
        if args.eval_strategy != "no":
            raise ErosError("eval_strategy needs validation data. Give validation_file, or leave it out.")
    if args.eval_strategy == "no" and (args.early_stopping_patience or args.save_strategy == "best"):
        name = "early_stopping_patience" if args.early_stopping_patience else "save_strategy best"
        raise ErosError(f"{name} has no effect without validation. Give validation_file, or leave it out.")
    if args.save_strategy == "best":  # Each new best is saved under any strategy.
        args.save_strategy = SaveStrategy.NO


def skip_validation(args: RunConfig) -> None:
    args.eval_strategy = IntervalStrategy.NO
    args.eval_on_start = False
    args.early_stopping_patience = None


def _check_trackers(args: RunConfig) -> None:
    try:
        for tracker in get_reporting_integration_callbacks(args.report_to):
            tracker()
    except (ValueError, RuntimeError, ImportError) as error:
        raise ErosError(f"report_to: {first_line(error)}.") from error


def lora_config(args: RunConfig) -> LoraConfig | None:
    options = {name: getattr(args, name) for name in GROUPS["LoRA"].split()}
    if not args.use_peft:
        return None
    config = get_peft_config(ModelConfig(use_peft=True, lora_task_type=None, **options))
    # TRL turns a list of one name into a bare text, which peft then reads as a regular expression.
    if isinstance(config.target_modules, str) and config.target_modules.isidentifier():
        config.target_modules = [config.target_modules]
    return config


def _table(args: RunConfig, rows: Rows | None, role: str) -> Table | None:
    file = getattr(args, f"{role}_file")
    split = getattr(args, f"dataset_{role}_split")
    argument = "train_dataset" if role == "train" else "eval_dataset"
    if role == "validation" and split and not args.dataset_name:
        raise ErosError("dataset_validation_split needs dataset_name. For a file, use validation_file.")
    sources = {argument: rows is not None, f"{role}_file": file, "dataset_name": args.dataset_name and split}
    if len(given := [name for name, value in sources.items() if value]) > 1:
        raise ErosError(f"{' and '.join(given)} both give the {role} data. Keep one.")
    if rows is not None:
        return table_of(rows, argument)
    if file:
        return read_table(Path(file).expanduser(), args.columns, args.encoding)
    return read_dataset(args.dataset_name, args.dataset_config, split) if args.dataset_name and split else None
