"""The options that every kind of training has. Names are those of transformers and TRL."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from enum import Enum
from os import PathLike, fspath
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

from accelerate.utils import parse_flag_from_env
from transformers import Seq2SeqTrainingArguments

from eros.data.columns import Columns
from eros.limits import at_least, between, positive
from eros.training.launcher import take_over
from eros_extraction.errors import ErosError, first_line

INHERITED = (
    "max_steps num_train_epochs per_device_train_batch_size per_device_eval_batch_size "
    "gradient_accumulation_steps lr_scheduler_type lr_scheduler_kwargs warmup_steps optim optim_args weight_decay "
    "adam_beta1 adam_beta2 adam_epsilon max_grad_norm fp16 tf32 use_cpu activation_checkpointing "
    "gradient_checkpointing seed full_determinism logging_strategy logging_first_step disable_tqdm run_name "
    "project save_strategy save_steps save_total_limit save_only_model eval_on_start greater_is_better "
    "ddp_timeout"
).split()
"""The options of `Seq2SeqTrainingArguments` that act unchanged. Its others would do nothing, and are refused."""

_HARMLESS = (
    "accelerator_config dataloader_pin_memory debug do_eval do_train fsdp_config predict_with_generate "
    "remove_unused_columns"
).split()
"""Those that the parent fills in itself, so that a copied config has them, and those that ask for what eros does."""


def option(default: Any, help: str) -> Any:
    """A config field with its line of `--help`."""
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"help": help})
    return field(default=default, metadata={"help": help})


@dataclass
class RunConfig(Seq2SeqTrainingArguments):
    """The base of every trainer's config."""

    DEFAULT_LEARNING_RATE: ClassVar[float]
    HEAD_LEARNING_RATE_CAP: ClassVar[float]
    LATE_DEFAULTS: ClassVar[Mapping[str, Any]] = {"bf16": False, "bf16_if_supported": False}
    """Of options that are None until `__post_init__`, so that `is_set` can tell a wish for the default."""
    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ()
    """Those whose own options a chat model's run takes too."""

    model_name_or_path: str = option("facebook/bart-base", "A BART, T5, PEGASUS or chat model: Hub name or folder.")
    train_file: str | None = option(None, "A CSV, TSV, JSON, JSON Lines, Parquet or XLSX table.")
    validation_file: str | None = option(None, "A table to validate on. No rows are split off unasked.")
    dataset_name: str | None = option(None, "A data set on the Hub or in a folder, in place of train_file.")
    dataset_config: str | None = option(None, "The data set's configuration, such as 3.0.0.")
    dataset_train_split: str = option("train", "The split to train on. It can be sliced: train[:1000].")
    dataset_validation_split: str | None = option(None, "The split to validate on, if any.")
    encoding: str | None = option(None, "Of the two files, such as cp1251. Default: found unaided.")
    document_column: str | None = option(None, "Found unaided for the usual names.")
    id_column: str | None = option(None, "Found unaided for the usual names. Without one, rows are numbered.")
    skip_blank_rows: bool = option(False, "Skip and count rows with a blank needed cell, instead of stopping.")
    use_peft: bool = option(False, "Train a LoRA adapter in place of the backbone. Heads are trained whole.")
    lora_r: int = option(16, "LoRA's rank.")
    lora_alpha: int = option(32, "LoRA's scale.")
    lora_dropout: float = option(0.05, "LoRA's dropout. PPO switches all dropout off.")
    lora_target_modules: list[str] | None = option(None, "Default: every linear layer but the output layer.")
    use_rslora: bool = option(False, "Scale LoRA by alpha / sqrt(r).")
    bf16: bool = option(None, "Mixed precision in bf16. False is fp32, whatever the processor.")
    bf16_if_supported: bool = option(
        None, "Use bf16 if the processor or GPU has it, and otherwise fp32. Default: in a command, on a CPU."
    )
    use_kernels: bool = option(False, "Let transformers download and run kernels from the Hub, on a GPU.")
    learning_rate: float | None = option(None, "Default: 5e-5, or 1e-5 in PPO; ten times that with use_peft.")
    head_learning_rate: float | None = option(
        None, "For the new heads. Default: ten times learning_rate, up to 1e-3, or 1e-4 in PPO."
    )
    eval_strategy: str | None = option(None, "steps, epoch or no. Default: steps, if there is validation data.")
    eval_steps: float = option(0.2, "Steps between validations. Below 1, a share of the run.")
    early_stopping_patience: int | None = option(None, "Stop after this many validations without a new best.")
    load_best_model_at_end: bool = option(True, "End with the best validated checkpoint, not the last.")
    resume_from_checkpoint: str | None = option(
        None, "A checkpoint folder; `last` for output_dir's latest; or `auto`, which starts anew if there is none."
    )
    overwrite_output_dir: bool = option(False, "Replace the run that output_dir holds.")
    dry_run: bool = option(False, "Print the rows, cuts, steps, time, memory and sample rewards, and write nothing.")
    logging_first_step: bool = option(True, "Log step 1 too.")
    report_to: list[str] | None = option(None, "Trackers that transformers knows, such as tensorboard.")
    push_to_hub: bool = option(False, "Upload the finished model. The token is HF_TOKEN, or that of `hf auth login`.")
    hub_model_id: str | None = option(None, "OWNER/NAME. Default: output_dir's name, under your account.")
    hub_private_repo: bool | None = option(None, "Make a new repository private. Default: as the Hub decides.")

    def __post_init__(self) -> None:
        self._set = {f.name for f in fields(self) if f.init and f.default not in (MISSING, getattr(self, f.name))}
        for name, default in self.LATE_DEFAULTS.items():
            setattr(self, name, getattr(self, name) if name in self._set else default)
        self.report_to = self.report_to or []
        self._check_types()
        self._check_ranges()
        self._refuse_idle_options()
        if self.learning_rate is None:
            self.learning_rate = self.DEFAULT_LEARNING_RATE * (10 if self.use_peft else 1)
        if self.head_learning_rate is None:
            faster = min(10 * self.learning_rate, self.HEAD_LEARNING_RATE_CAP)
            self.head_learning_rate = max(self.learning_rate, faster)
        # These two are ours to act on. The parent would tie them to the saving schedule.
        strategy, load_best = self.eval_strategy, self.load_best_model_at_end
        self.eval_strategy, self.load_best_model_at_end = strategy or "steps", False
        take_over()
        self.use_cpu |= parse_flag_from_env("ACCELERATE_USE_CPU")  # Or `Trainer` would still take a GPU.
        try:
            super().__post_init__()
        except ValueError as error:
            raise ErosError(f"{first_line(error)}.") from error
        self.eval_strategy, self.load_best_model_at_end = strategy, load_best

    @classmethod
    def options(cls) -> list[str]:
        """The names that a user can set."""
        ours = [base for base in reversed(cls.__mro__) if issubclass(base, RunConfig)]
        declared = {name for base in ours for name in vars(base).get("__annotations__", ())}
        return [f.name for f in fields(cls) if f.name in declared or f.name in INHERITED]

    def is_set(self, name: str) -> bool:
        """Whether the option was given a value other than its field's default."""
        return name in self._set

    @property
    def columns(self) -> Columns:
        return Columns(document=self.document_column, id=self.id_column)

    def _check_types(self) -> None:
        hints = get_type_hints(type(self))
        if isinstance(self.resume_from_checkpoint, bool):
            self.resume_from_checkpoint = "last" if self.resume_from_checkpoint else None
        for name in self.options():
            value = getattr(self, name)
            if isinstance(value, PathLike):
                setattr(self, name, fspath(value))
            elif name not in ("rewards", "extractor") and not fits(value, hints[name]):
                kind = get_args(hints[name])[0] if get_args(hints[name]) else hints[name]
                wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}
                raise ErosError(f"{name} is {value!r}. Set it to {wanted.get(kind, 'a value that --help lists')}.")

    def _check_ranges(self) -> None:
        at_least(self, 1, "per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")
        at_least(self, 1, "lora_r", "early_stopping_patience", "save_total_limit", "ddp_timeout")
        at_least(self, 0, "learning_rate", "head_learning_rate", "weight_decay", "max_grad_norm", "warmup_steps")
        at_least(self, 0, "adam_epsilon", "save_steps")
        positive(self, "num_train_epochs", "lora_alpha", "eval_steps", "logging_steps")
        between(self, 0, 0.9999, "lora_dropout", "adam_beta1", "adam_beta2")
        between(self, 0, 2**32 - 1, "seed")
        if self.max_steps != -1:
            at_least(self, 1, "max_steps")
        if self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
            raise ErosError("lr_scheduler_type: schedules that watch a metric are not offered. Try linear.")

    def _refuse_idle_options(self) -> None:
        accepted = {*self.options(), *_HARMLESS}
        for f in fields(self):
            if f.init and f.name not in accepted and f.default is not MISSING and getattr(self, f.name) != f.default:
                raise ErosError(f"{f.name} has no effect in eros. Leave it out.")


def fits(value: Any, hint: Any) -> bool:
    if get_origin(hint) is list:
        [item] = get_args(hint)
        return all(fits(v, item) for v in value) if isinstance(value, list) else item is str and isinstance(value, str)
    if get_args(hint) and get_origin(hint) is not dict:
        return any(fits(value, part) for part in get_args(hint))
    if isinstance(value, bool) or hint is bool:
        return isinstance(value, bool) and hint is bool
    if isinstance(hint, type) and issubclass(hint, Enum):
        return isinstance(value, str)
    return isinstance(value, int | float if hint is float else get_origin(hint) or hint)
