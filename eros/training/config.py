"""Declares the options of every kind of training, and of every summarizer. Names are as in transformers and TRL.

A config holds what the user gave. `defaults.resolve` makes from it the config that a run uses, which is `trainer.args`.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache
from os import PathLike, fspath
from typing import Any, ClassVar, Self, TypeVar

import torch
from accelerate.utils import parse_flag_from_env
from transformers import Seq2SeqTrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from eros import distributed
from eros.data.columns import Columns
from eros.data.run_options import plain, without_secrets
from eros.limits import at_least, between, check_type, one_of, positive
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.loader import DEFAULT_EXTRACTOR, SPEC_FORMS
from eros_extraction.pretrained import fastest_dtype

GROUPS = {
    "common options": "model_name_or_path train_file validation_file output_dir num_train_epochs max_steps "
    "per_device_train_batch_size learning_rate rewards use_peft freeze_encoder resume_from_checkpoint "
    "overwrite_output_dir dry_run",
    "this stage": "",
    "data": "data dataset_name dataset_config dataset_train_split dataset_validation_split encoding document_column "
    "summary_column id_column skip_blank_rows max_train_samples extractor max_source_length max_target_length",
    "optimization": "head_learning_rate gradient_accumulation_steps lr_scheduler_type lr_scheduler_kwargs warmup_steps "
    "optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm seed",
    "LoRA": "lora_r lora_alpha lora_dropout lora_target_modules use_rslora use_dora",
    "validation": "validation_split_percentage max_eval_samples checker eval_strategy eval_steps eval_delay "
    "eval_on_start per_device_eval_batch_size metric_for_best_model "
    "greater_is_better early_stopping_patience load_best_model_at_end generation_num_beams generation_min_length "
    "generation_no_repeat_ngram_size generation_length_penalty generation_encoder_repetition_penalty "
    "generation_word_repetition_penalty",
    "logs, checkpoints and the Hub": "logging_strategy logging_steps logging_first_step disable_tqdm report_to "
    "run_name project save_strategy save_steps save_total_limit save_only_model push_to_hub hub_model_id "
    "hub_private_repo hub_include_terms hub_token model_revision",
    "speed and memory": "max_tokens_per_batch bf16 bf16_if_supported fp16 tf32 use_cpu use_kernels "
    "activation_checkpointing gradient_checkpointing encoder_cache_gb dataset_num_proc dataloader_num_workers "
    "dataloader_persistent_workers dataloader_prefetch_factor torch_compile torch_compile_backend torch_compile_mode "
    "torch_empty_cache_steps full_determinism ddp_backend ddp_bucket_cap_mb ddp_timeout",
    "chat models": "prompt dtype attn_implementation load_in_4bit load_in_8bit bnb_4bit_quant_type "
    "use_bnb_nested_quant trl_options",
}
"""The sections of `--help`. An option of `Seq2SeqTrainingArguments` that is in none would not act, and is refused."""

_HARMLESS = (
    "accelerator_config dataloader_pin_memory debug do_eval do_train fsdp_config predict_with_generate "
    "remove_unused_columns"
).split()
"""These options of the parent are accepted too: the parent fills them in itself, or they ask for what eros does."""


def option(default: Any, help: str) -> Any:
    """Return a config field with its line of `--help`."""
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"help": help})
    return field(default=default, metadata={"help": help})


@dataclass
class RunConfig(Seq2SeqTrainingArguments):
    """The base of every trainer's config."""

    MAX_HEAD_LEARNING_RATE: ClassVar[float] = 1e-3
    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ()
    """A chat model's run also takes the options of these configs of TRL."""

    model_name_or_path: str = option("", "The model to start from: a Hub name or a folder.")
    train_file: str | None = option(None, "A CSV, TSV, JSON, JSON Lines, Parquet or XLSX table.")
    validation_file: str | None = option(None, "A table to validate on. Without one, a summarizer holds rows out.")
    dataset_name: str | None = option(None, "A data set on the Hub or in a folder, in place of train_file.")
    dataset_config: str | None = option(None, "The data set's configuration, such as 3.0.0.")
    dataset_train_split: str = option("train", "The split to train on. It can be sliced: train[:1000].")
    dataset_validation_split: str | None = option(None, "The split to validate on, if any.")
    encoding: str | None = option(None, "The encoding of both files, such as cp1251. Default: detected.")
    document_column: str | None = option(None, "The documents' column. Default: one with a usual name.")
    id_column: str | None = option(None, "The ids' column. Default: one with a usual name, or else row numbers.")
    skip_blank_rows: bool = option(False, "Skip and count rows with a blank needed cell, instead of stopping.")
    max_train_samples: int | None = option(None, "Train on only this many of the first rows.")
    use_peft: bool = option(False, "Train a LoRA adapter. Default: true for an encoder-decoder above 600M weights.")
    lora_r: int = option(16, "LoRA's rank.")
    lora_alpha: int = option(32, "LoRA's scale.")
    lora_dropout: float = option(0.05, "LoRA's dropout. PPO switches all dropout off.")
    lora_target_modules: list[str] | None = option(None, "Default: every linear layer but the output layer.")
    use_rslora: bool = option(False, "Scale LoRA by alpha / sqrt(r).")
    use_dora: bool = option(False, "Also train the magnitude of each adapted layer's rows (DoRA).")
    per_device_train_batch_size: int = option(8, "Rows per step and process. The processes share the default.")
    bf16: bool | None = option(None, "Mixed precision in bf16. False is fp32, whatever the hardware.")
    bf16_if_supported: bool | None = option(
        None, "Use bf16 if the processor or GPU has it. Default: true for a model that is at least 768 wide."
    )
    max_tokens_per_batch: int | None = option(
        None, "A batch runs in parts of this many tokens, with the same update. Default: to suit the device."
    )
    use_kernels: bool = option(False, "Let transformers download and run kernels from the Hub, on a GPU.")
    head_learning_rate: float | None = option(
        None, "The rate of the new heads. Default: ten times learning_rate, up to 1e-3, or 1e-4 in stage two."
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

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        """Remember which options were named, since a resumed run must tell `max_steps=-1` from no `max_steps`."""
        config = super().__new__(cls)
        is_a_copy = len(named) == sum(f.init for f in fields(cls))  # `dataclasses.replace` names every field.
        config._given = set() if is_a_copy else set(named)
        return config

    def __post_init__(self) -> None:
        for f in (f for f in fields(self) if f.name in self.options()):
            value = getattr(self, f.name)
            if value is None:
                setattr(self, f.name, default_of(f))
                self._given.discard(f.name)
            elif value != default_of(f):
                self._given.add(f.name)
                setattr(self, f.name, _checked(type(self), f.name, value))
        self._check_ranges()
        self._refuse_idle_options()
        distributed.fall_back_to_cpus()
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        self.use_cpu |= parse_flag_from_env("ACCELERATE_USE_CPU") or accelerator is None
        device = accelerator if accelerator and not self.use_cpu else torch.device("cpu")
        takes_bf16 = self.bf16_if_supported and not self.fp16 and fastest_dtype(device) == torch.bfloat16
        for_parent = {
            "bf16": bool(self.bf16 or takes_bf16),
            # The parent would tie these two to the saving schedule. eros saves at each new best instead.
            "eval_strategy": self.eval_strategy or "steps",
            "load_best_model_at_end": False,
        }
        own = {name: getattr(self, name) for name in for_parent}
        self.__dict__.update(for_parent, report_to=self.report_to or [], remove_unused_columns=False)
        with as_eros_error("transformers refuses the options", "Change them.", ImportError, ValueError):
            super().__post_init__()
        self.__dict__.update(own)
        unset_hf_deepspeed_config()  # Under ZeRO-3, the parent has every model loaded in shards, a reward's too.
        self.dataloader_pin_memory &= self.device.type == "cuda"
        if self.use_cpu and self.fp16:
            self.mixed_precision = "no"
        self._initial = {name: getattr(self, name) for name in self.options()}

    @classmethod
    @cache
    def options(cls) -> list[str]:
        """Return the names that a user can set."""
        ours = [base for base in reversed(cls.__mro__) if issubclass(base, RunConfig)]
        declared = {name for base in ours for name in vars(base).get("__annotations__", ())}
        inherited = {f.name for f in fields(Seq2SeqTrainingArguments)} & set(" ".join(GROUPS.values()).split())
        return [f.name for f in fields(cls) if f.name in declared or f.name in inherited]

    def given_options(self) -> dict[str, Any]:
        """Return the options that were passed to the constructor, or assigned since."""
        return {name: getattr(self, name) for name in self.options() if name in self._given} | self.assigned_options()

    def assigned_options(self) -> dict[str, Any]:
        """Return the options that a program has assigned since the config was made."""
        return {name: getattr(self, name) for name, value in self._initial.items() if getattr(self, name) != value}

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return a new config of this class, which is given those options alone."""
        return type(self)(**options, accelerator_config=self.accelerator_config, fsdp_config=self.fsdp_config)

    def default(self, name: str) -> Any:
        return default_of(self.__dataclass_fields__[name])

    def non_default(self, names: str) -> str | None:
        """Return the first of those options, parted by spaces, whose value is not its default."""
        declared = (f.name for f in fields(self) if f.name in names.split())
        return next((name for name in declared if getattr(self, name) != self.default(name)), None)

    def to_dict(self) -> dict[str, Any]:
        """Return the options as trackers get them, without the values of rewards' arguments."""
        options = super().to_dict()
        return options | without_secrets({name: plain(options[name]) for name in options.keys() & {"rewards"}})

    def autocast(self) -> AbstractContextManager[Any]:
        """Return the run's autocast, for generation and scoring, which bypass the model that Accelerate has wrapped."""
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.mixed_precision)
        return torch.autocast(self.device.type, dtype) if dtype else nullcontext()

    @property
    def columns(self) -> Columns:
        return Columns(document=self.document_column, id=self.id_column)

    @property
    def n_gpu(self) -> int:
        """A process takes one GPU at most. `Trainer` would use DataParallel, which cannot split eros's batches."""
        return min(super().n_gpu, 1)

    def _check_ranges(self) -> None:
        at_least(self, 1, "per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")
        at_least(self, 1, "lora_r", "early_stopping_patience", "save_total_limit", "ddp_timeout")
        at_least(self, 0, "learning_rate", "head_learning_rate", "weight_decay", "max_grad_norm", "warmup_steps")
        at_least(self, 1, "max_train_samples", "max_tokens_per_batch")
        at_least(self, 0, "adam_epsilon", "save_steps", "dataloader_num_workers")
        positive(self, "num_train_epochs", "lora_alpha", "eval_steps", "logging_steps")
        between(self, 0, 0.9999, "lora_dropout", "adam_beta1", "adam_beta2")
        between(self, 0, 2**32 - 1, "seed")
        if self.max_steps != -1:
            at_least(self, 1, "max_steps")
        if self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
            raise ErosError("lr_scheduler_type: schedules that watch a metric are not offered. Try linear.")

    def _refuse_idle_options(self) -> None:
        if not self.use_peft and (name := self.non_default(GROUPS["LoRA"])):
            raise ErosError(f"{name} has no effect without use_peft. Add that, or leave it out.")
        accepted = {*self.options(), *_HARMLESS}
        for f in fields(self):
            if f.init and f.name not in accepted and f.default is not MISSING and getattr(self, f.name) != f.default:
                raise ErosError(f"{f.name} has no effect in eros. Leave it out.")


@dataclass
class SummarizerConfig(RunConfig):
    """The options that the trainers of summarizers share."""

    validation_split_percentage: int = option(10, "Without validation data, hold out this share, of 5 to 200 rows.")
    max_eval_samples: int = option(500, "Validate on this many rows during a run, and on all at the end. 0 takes all.")
    checker: str = option(
        "default", "Checks SFT's references, and validation: default, none, or a --checker of `eros check`."
    )
    model_revision: str | None = option(None, "The branch, tag or commit of a model on the Hub.")
    summary_column: str | None = option(None, "The references' column. Default: one with a usual name.")
    extractor: str | None = option(None, f"{SPEC_FORMS}. Default: the model's, or {DEFAULT_EXTRACTOR}.")
    max_source_length: int | None = option(
        None, "Tokens read of each document, up to 32768, in windows. Default: the model's, or in SFT what is needed."
    )
    max_target_length: int | None = option(
        None, "Most tokens in a summary. Default: enough for the longest reference (SFT), or else the model's."
    )
    dataset_num_proc: int | None = option(None, "Processes that tag documents. Default: up to 8 beside a GPU, else 0.")
    freeze_encoder: bool | None = option(
        None, "Freeze the encoder and embeddings. Default: true in SFT and PPO without LoRA, from a width of 768."
    )
    encoder_cache_gb: float = option(4.0, "Memory for a frozen encoder's states.")
    generation_num_beams: int | None = option(None, "Beams in validation and the saved model. Default: the model's.")
    generation_no_repeat_ngram_size: int | None = option(None, "Block repeats of this many tokens. 0 allows them.")
    generation_length_penalty: float | None = option(None, "A higher value makes beam search prefer longer summaries.")
    generation_encoder_repetition_penalty: float | None = option(
        None, "Above 1, the source's tokens score higher. Default: the model's."
    )
    generation_word_repetition_penalty: float | None = option(
        None, "Penalizes a word repeated in a sentence. Default: the model's."
    )
    generation_min_length: int | None = option(None, "The fewest tokens in a summary. Default: no minimum.")
    prompt: str | None = option(None, "A chat model's instruction, which is saved with it. It may hold {document}.")
    dtype: str | None = option(
        None, "A chat model's weights: auto, bfloat16 or float32. Default: float32, or 16 bits with use_peft."
    )
    attn_implementation: str | None = option(None, "A chat model's attention, such as flash_attention_2.")
    load_in_4bit: bool = option(False, "Quantize a chat model's frozen weights to 4 bits. It needs use_peft.")
    load_in_8bit: bool = option(False, "Quantize a chat model's frozen weights to 8 bits.")
    bnb_4bit_quant_type: str = option("nf4", "nf4 or fp4.")
    use_bnb_nested_quant: bool = option(False, "Quantize the quantization's constants too.")
    trl_options: dict | None = option(None, "TRL's own options, for a chat model. Each is also a flag, and a key.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "dtype", (None, "auto", "bfloat16", "float32"))
        one_of(self, "bnb_4bit_quant_type", ("nf4", "fp4"))
        between(self, 0, 50, "validation_split_percentage")
        at_least(self, 1, "generation_num_beams")
        at_least(self, 0, "max_eval_samples", "dataset_num_proc", "encoder_cache_gb", "generation_min_length")
        at_least(self, 0, "generation_no_repeat_ngram_size", "generation_word_repetition_penalty")

    @property
    def columns(self) -> Columns:
        return replace(super().columns, summary=self.summary_column)


Config = TypeVar("Config", bound=RunConfig)


def default_of(declared: Field) -> Any:
    return declared.default if declared.default_factory is MISSING else declared.default_factory()


def _checked(config: type, name: str, value: Any) -> Any:
    """Return the value in the option's own type, or raise ErosError."""
    if name == "resume_from_checkpoint" and isinstance(value, bool):
        return "last" if value else None
    if isinstance(value, PathLike):
        return fspath(value)
    if name not in ("rewards", "extractor"):  # These two take functions too.
        check_type(config, name, value)
    return value
