"""The options that every kind of training has. Names are those of transformers and TRL."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from os import PathLike, fspath
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

from accelerate.utils import parse_flag_from_env
from pydantic import TypeAdapter, ValidationError
from transformers import Seq2SeqTrainingArguments

from eros import distributed
from eros.data.columns import Columns
from eros.data.run_options import plain, without_secrets
from eros.limits import at_least, between, positive
from eros_extraction.errors import ErosError, first_line

GROUPS = {
    "common options": "model_name_or_path train_file validation_file output_dir num_train_epochs max_steps "
    "per_device_train_batch_size learning_rate rewards use_peft freeze_encoder resume_from_checkpoint "
    "overwrite_output_dir dry_run",
    "this stage": "",
    "data": "dataset_name dataset_config dataset_train_split dataset_validation_split encoding document_column "
    "summary_column id_column skip_blank_rows max_train_samples extractor max_source_length max_target_length",
    "optimization": "head_learning_rate gradient_accumulation_steps lr_scheduler_type lr_scheduler_kwargs warmup_steps "
    "optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm seed",
    "LoRA": "lora_r lora_alpha lora_dropout lora_target_modules use_rslora",
    "validation": "eval_strategy eval_steps eval_delay eval_on_start per_device_eval_batch_size metric_for_best_model "
    "greater_is_better early_stopping_patience load_best_model_at_end generation_num_beams generation_min_length "
    "generation_no_repeat_ngram_size generation_length_penalty generation_encoder_repetition_penalty "
    "generation_word_repetition_penalty",
    "logs, checkpoints and the Hub": "logging_strategy logging_steps logging_first_step disable_tqdm report_to "
    "run_name project save_strategy save_steps save_total_limit save_only_model push_to_hub hub_model_id "
    "hub_private_repo hub_include_terms hub_token model_revision",
    "speed and memory": "max_tokens_per_batch bf16 bf16_if_supported fp16 tf32 use_cpu use_kernels "
    "activation_checkpointing "
    "gradient_checkpointing encoder_cache_gb dataset_num_proc dataloader_num_workers dataloader_persistent_workers "
    "dataloader_prefetch_factor torch_compile torch_compile_backend torch_compile_mode torch_empty_cache_steps "
    "full_determinism ddp_backend ddp_bucket_cap_mb ddp_timeout",
    "chat models": "prompt dtype attn_implementation load_in_4bit load_in_8bit bnb_4bit_quant_type "
    "use_bnb_nested_quant trl_options",
}
"""The sections of `--help`. An option of `Seq2SeqTrainingArguments` that is in none would not act, and is refused."""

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
    FREEZES_ON_A_CPU: ClassVar[bool] = False
    """Whether the stage is tuned for a frozen encoder, so that its command may choose one."""
    HEAD_LEARNING_RATE_CAP: ClassVar[float]
    LATE_DEFAULTS: ClassVar[Mapping[str, Any]] = {"bf16": False, "bf16_if_supported": False}
    """Of options that are None until `__post_init__`, so that `is_set` can tell a wish for the default."""
    KEPT_ON_RESUME: ClassVar[Mapping[str, Any]] = dict.fromkeys(
        ("learning_rate", "head_learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
    )
    """Those that a resumed run takes from its checkpoint, each with the value of one that is too old to record it."""
    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ()
    """Those whose own options a chat model's run takes too."""
    SEARCHABLE: ClassVar[str] = ""
    """The stage's own options that `hyperparameter_search` can vary. The others shape the data, once."""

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
    max_train_samples: int | None = option(None, "Train on the first rows alone, this many.")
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
    max_tokens_per_batch: int | None = option(
        None, "A batch runs in parts of this many tokens, with the same update. Default: to suit the device."
    )
    use_kernels: bool = option(False, "Let transformers download and run kernels from the Hub, on a GPU.")
    learning_rate: float | None = option(
        None, "Default: 5e-5, or 2e-5 in PPO; ten times that with use_peft or in a T5's PPO; else 1e-4 in frozen SFT."
    )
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
    hub_include_terms: bool = option(False, "Upload the extractor's term lists too. They may be private.")

    def __post_init__(self) -> None:
        self._set = {f.name for f in fields(self) if f.init and f.default not in (MISSING, getattr(self, f.name))}
        for name, default in self.LATE_DEFAULTS.items():
            setattr(self, name, getattr(self, name) if name in self._set else copy(default))
        self.report_to = self.report_to or []
        if isinstance(self.resume_from_checkpoint, bool):
            self.resume_from_checkpoint = "last" if self.resume_from_checkpoint else None
        for name in self.options():
            if isinstance(value := getattr(self, name), PathLike):
                setattr(self, name, fspath(value))
            elif name not in ("rewards", "extractor"):  # These two take functions too.
                check_type(type(self), name, value)
        self._check_ranges()
        self._refuse_idle_options()
        self.fill_learning_rates()
        distributed.fall_back_to_cpus()
        self.use_cpu |= parse_flag_from_env("ACCELERATE_USE_CPU")  # Or `Trainer` would still take a GPU.
        # The parent would tie these two to the saving schedule. eros saves at each new best instead.
        strategy = self.eval_strategy
        load_best = self.load_best_model_at_end
        self.eval_strategy = strategy or "steps"
        self.load_best_model_at_end = False
        try:
            super().__post_init__()
        except (ImportError, ValueError) as error:
            raise ErosError(f"{first_line(error)}.") from error
        self.eval_strategy = strategy
        self.load_best_model_at_end = load_best

    @classmethod
    def options(cls) -> list[str]:
        """The names that a user can set."""
        ours = [base for base in reversed(cls.__mro__) if issubclass(base, RunConfig)]
        declared = {name for base in ours for name in vars(base).get("__annotations__", ())}
        inherited = {f.name for f in fields(Seq2SeqTrainingArguments)} & set(" ".join(GROUPS.values()).split())
        return [f.name for f in fields(cls) if f.name in declared or f.name in inherited]

    def to_dict(self) -> dict[str, Any]:
        """Return the options as trackers get them, without the values of rewards' arguments."""
        options = super().to_dict()
        return options | without_secrets({name: plain(options[name]) for name in options.keys() & {"rewards"}})

    def is_set(self, name: str) -> bool:
        """Whether the option was given a value other than its field's default."""
        return name in self._set

    def give(self, name: str, value: Any) -> None:
        """Set an option as if the user had. A copy of this config is not changed."""
        setattr(self, name, value)
        self._set = self._set | {name}

    @property
    def columns(self) -> Columns:
        return Columns(document=self.document_column, id=self.id_column)

    @property
    def n_gpu(self) -> int:
        """One at most. `Trainer` would spread a batch over all by DataParallel, which cannot split eros's batches."""
        return min(super().n_gpu, 1)

    def fill_learning_rates(self, default: float | None = None) -> None:
        """Those that were not given. `default` is a model's own, in place of the stage's."""
        if not self.is_set("learning_rate"):
            self.learning_rate = default or self.default_learning_rate()
        if not self.is_set("head_learning_rate"):
            self.head_learning_rate = self.default_head_learning_rate()

    def default_learning_rate(self) -> float:
        return self.DEFAULT_LEARNING_RATE * (10 if self.use_peft else 1)

    def default_head_learning_rate(self) -> float:
        rate = self.learning_rate or 0.0
        return max(rate, min(10 * rate, self.HEAD_LEARNING_RATE_CAP))

    def _check_ranges(self) -> None:
        at_least(self, 1, "per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")
        at_least(
            self, 1, "lora_r", "early_stopping_patience", "save_total_limit", "ddp_timeout", "max_tokens_per_batch"
        )
        at_least(self, 0, "learning_rate", "head_learning_rate", "weight_decay", "max_grad_norm", "warmup_steps")
        at_least(self, 1, "max_train_samples")
        at_least(self, 0, "adam_epsilon", "save_steps", "dataloader_num_workers")
        positive(self, "num_train_epochs", "lora_alpha", "eval_steps", "logging_steps")
        between(self, 0, 0.9999, "lora_dropout", "adam_beta1", "adam_beta2")
        between(self, 0, 2**32 - 1, "seed")
        if self.max_steps != -1:
            at_least(self, 1, "max_steps")
        if self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
            raise ErosError("lr_scheduler_type: schedules that watch a metric are not offered. Try linear.")

    def _refuse_idle_options(self) -> None:
        if not self.use_peft and (name := next(filter(self.is_set, GROUPS["LoRA"].split()), None)):
            raise ErosError(f"{name} has no effect without use_peft. Add that, or leave it out.")
        accepted = {*self.options(), *_HARMLESS}
        for f in fields(self):
            if f.init and f.name not in accepted and f.default is not MISSING and getattr(self, f.name) != f.default:
                raise ErosError(f"{f.name} has no effect in eros. Leave it out.")


def check_type(config: type, name: str, value: Any) -> None:
    """Raises ErosError unless `value` is of the type that the dataclass `config` gives its field `name`."""
    hint = type_hints(config)[name]
    kind = get_args(hint)[0] if get_origin(hint) is not list and get_args(hint) else hint
    try:
        _validator(hint).validate_python(
            [value] if kind == list[str] and isinstance(value, str) else value, strict=True
        )
    except ValidationError:
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}
        raise ErosError(f"{name} is {value!r}. Set it to {wanted.get(kind, 'a value that --help lists')}.") from None


type_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)
_validator = cache(TypeAdapter)
