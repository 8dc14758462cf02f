"""A config, and what was passed in Python, to the tables, validation, trackers and LoRA config of a run."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from peft import LoraConfig
from transformers import IntervalStrategy
from transformers.integrations import get_reporting_integration_callbacks
from trl import ModelConfig, get_peft_config

from eros.data.tables import Table, read_dataset, read_table, table_of
from eros.terminal import log
from eros.training.config import RunConfig
from eros_extraction.errors import ErosError, first_line

Rows = Iterable[Mapping[str, Any]]

_LORA_OPTIONS = ("lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "use_rslora")


def resolve_validation(args: RunConfig, has_data: bool) -> None:
    args.eval_strategy = IntervalStrategy(args.eval_strategy or ("steps" if has_data else "no"))
    if not has_data:
        args.eval_on_start = False
        if args.eval_strategy != "no":
            raise ErosError("eval_strategy needs validation data. Give validation_file, or leave it out.")
    if args.eval_strategy == "no" and (args.early_stopping_patience or args.save_strategy == "best"):
        name = "early_stopping_patience" if args.early_stopping_patience else "save_strategy best"
        log.warning(f"{name} has no effect without validation. Give validation_file.")


def check_trackers(args: RunConfig) -> None:
    try:
        for tracker in get_reporting_integration_callbacks(args.report_to):
            tracker()
    except (ValueError, RuntimeError, ImportError) as error:
        raise ErosError(f"report_to: {first_line(error)}.") from error


def read_tables(args: RunConfig, train: Rows | None, validation: Rows | None) -> tuple[Table, Table | None]:
    """Each from whichever one source is given."""
    table = _table(args, train, "train")
    if table is None:
        raise ErosError("there is no training data. Give --train_file or --dataset_name.")
    return table, _table(args, validation, "validation")


def lora_config(args: RunConfig) -> LoraConfig | None:
    options = {name: getattr(args, name) for name in _LORA_OPTIONS}
    if not args.use_peft:
        if any(value != getattr(RunConfig, name) for name, value in options.items()):
            log.warning("the LoRA options have no effect without use_peft, so all weights are trained.")
        return None
    config = get_peft_config(ModelConfig(use_peft=True, lora_task_type=None, **options))
    # TRL turns a list of one name into a bare text, which peft then reads as a regular expression.
    if isinstance(config.target_modules, str) and config.target_modules.isidentifier():
        config.target_modules = [config.target_modules]
    return config


def _table(args: RunConfig, rows: Rows | None, role: str) -> Table | None:
    file, split = getattr(args, f"{role}_file"), getattr(args, f"dataset_{role}_split")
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
