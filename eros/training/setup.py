"""Sets a run up: reads its tables, loads the summarizer that it starts from, and prepares its rows."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import torch
from joblib import cpu_count
from peft import LoraConfig, PeftModel
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, set_seed
from transformers.integrations import get_reporting_integration_callbacks
from trl import ModelConfig, get_peft_config, get_quantization_config

from eros import distributed
from eros.data.examples import Examples
from eros.data.lost_letters import warn_of_lost_letters
from eros.data.preparation import Truncation
from eros.data.prepared_dataset import Preparation, PreparedDataset, prepare_dataset
from eros.data.repair import report_repairs
from eros.data.tables import Table, read_dataset, read_table, table_of
from eros.data.tagger_fit import ROWS_LOOKED_AT, warn_if_tagger_unfit
from eros.evaluation.metrics import CLAIM_METRICS, REFERENCE_FREE_METRICS, REFERENCE_METRICS
from eros.generation.options import Decoding
from eros.limits import refuse_arguments
from eros.model.lineage import TrainingData, held_out, refuse_unfinished
from eros.model.loader import is_chat_model, load_model, set_extractor, set_reading, wrap
from eros.model.lora import add_adapter, merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.terminal import log
from eros.training.checkpoints import check_output_dir
from eros.training.config import GROUPS, RunConfig, SummarizerConfig
from eros.training.shards import check_launcher
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.loader import parse_spec
from eros_extraction.pretrained import fastest_dtype
from eros_rewards.builtin import MeanClaimScore
from eros_rewards.plugin import Reward

Rows = Iterable[Mapping[str, Any]]
Model: TypeAlias = str | Path | PreTrainedModel | SpanCopyModel

_LOADING = " ".join(name for name in GROUPS["chat models"].split() if name not in ("prompt", "trl_options"))
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Inputs:
    """Holds what a program passed to a trainer, beside the config."""

    stage: str
    model: Model | None = None
    rewards: Any = None
    train: Rows | None = None
    validation: Rows | None = None
    tokenizer: PreTrainedTokenizerBase | None = None
    peft_config: LoraConfig | None = None
    optimizers: tuple[Any, Any] = (None, None)
    data_collator: Callable[..., Any] | None = None
    model_init: Callable[..., Model] | None = None


@dataclass(frozen=True)
class Setup:
    """Holds a run's config, model and rows."""

    args: Any
    model: Any
    extractor: Any
    data: TrainingData
    fingerprints: tuple[str, str]
    """These tell the training rows, and the validation rows, from any others."""
    examples: Any
    """The training rows, as they were read."""
    validation: Any
    sample_size: int = 0
    """During the run, validation takes a sample of this many rows. It is 0 if validation takes all."""
    train: Any = None
    """The training rows, as the stage has prepared them."""
    collator: Any = None
    preparation: Any = None
    """A summarizer prepares further rows to validate on by this."""
    why_references: str = ""
    """This ends the error for a table without references, and is empty if none are needed."""
    rewards: Sequence[Reward] = ()
    checker: MeanClaimScore | None = None
    lead_time: float = 0.0
    """In a dry run, the seconds that a real run would spend on the references."""
    is_lazy: bool = False
    """Whether the training rows are prepared only as they are taken."""
    policy: Any = None
    """PPO trains this module, which is the model with a value head."""
    for_trl: Mapping[str, Any] = field(default_factory=dict)
    """A chat model's trainer gets these arguments, in place of the usual ones."""
    callbacks: Sequence[Any] = ()
    metric_names: Sequence[str] = ()
    """These validation scores can pick the best checkpoint."""
    chosen: Mapping[str, Any] = field(default_factory=dict)
    """The defaults that were chosen for this model and table."""

    def trainer_arguments(self) -> dict[str, Any]:
        tokenizer = self.model.vocabulary.tokenizer if isinstance(self.model, SpanCopyModel) else None
        data = {"train_dataset": self.train, "eval_dataset": self.validation, "data_collator": self.collator}
        return dict(self.for_trl) or {"model": self.model, "args": self.args, "processing_class": tokenizer, **data}

    @property
    def is_chat(self) -> bool:
        return isinstance(self.model, SpanCopyModel) and self.model.backbone.is_chat


def refuse_idle_arguments(
    trainer: type, options: Mapping[str, Any], allowed: Sequence[str], two_optimizers: Any
) -> None:
    """Raise ErosError for an argument of `Trainer`, or an override of its methods, that would have no effect."""
    refuse_arguments(trainer.__name__, options, allowed)
    if two_optimizers:
        raise ErosError("optimizers and optimizer_cls_and_kwargs both give the optimizer. Keep one.")
    for name in ("get_eval_dataloader", "get_test_dataloader", "evaluation_loop", "prediction_step"):
        if not getattr(trainer, name).__module__.startswith(("transformers.", "trl.")):
            raise ErosError(f"eros never calls {name}. Override evaluate, or pass compute_metrics.")


def read_tables(args: RunConfig, inputs: Inputs) -> tuple[Table, Table | None]:
    """Check the launcher, the trackers and the folders, and return the tables to train and to validate on."""
    check_launcher()
    distributed.connect(args.ddp_timeout)
    with as_eros_error("report_to cannot be used", "Install the tracker.", ValueError, RuntimeError, ImportError):
        for tracker in get_reporting_integration_callbacks(args.report_to):
            tracker()
    is_loaded = isinstance(inputs.model, torch.nn.Module)
    check_output_dir(args, model_is_read=not is_loaded)
    if not is_loaded:
        refuse_unfinished(args.model_name_or_path)
    train = _table(args, inputs.train, "train")
    if train is None:
        raise ErosError("there is no training data. Give --train_file or --dataset_name.")
    validation = _table(args, inputs.validation, "validation")
    if (most := args.max_train_samples) and most < train.count:
        log.info(f"Training on the first {most} of {train.count} rows.")
        return Table(train.source, lambda: islice(train.rows, most)), validation
    return train, validation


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


def examples_of(args: SummarizerConfig, table: Table, why_references: str) -> Examples:
    try:
        args.columns.find("summary", table.header, table.source, required=bool(why_references))
    except ErosError as error:
        raise ErosError(f"{error} {why_references}".strip()) from None
    roles: dict[str, Any] = {"need" if why_references else "optional": ["summary"]}
    return Examples(table, args.columns, **roles, skip_blank_rows=args.skip_blank_rows)


def load_summarizer(
    args: SummarizerConfig, inputs: Inputs, train: Examples, table: Table | None, why_references: str
) -> Setup:
    """Load the starting model and its extractor, and read those rows of the validation `table` that are unseen."""
    start = None if isinstance(inputs.model, torch.nn.Module) else args.model_name_or_path
    validation = examples_of(args, table, why_references) if table else _hold_out(args, train, start)
    data = TrainingData.of_run(train.source, (example.document for example in train), start)
    if validation:
        validation.keep(data.are_unseen((example.document for example in validation), validation.source))
    model = _starting_model(args, inputs)
    with torch.random.fork_rng(devices=[]):  # The new heads and adapters must not depend on the kind of tagger.
        extractor = set_extractor(model, args.extractor, args.use_kernels, str(args.device))
    warn_if_tagger_unfit(train, extractor)
    warn_of_lost_letters(islice(train, ROWS_LOOKED_AT), model.vocabulary)
    size = args.max_eval_samples if args.eval_strategy != "no" and args.max_eval_samples < len(validation or ()) else 0
    if size:
        log.info(f"Validation takes a fixed sample of {size} rows (max_eval_samples), and all rows at the end.")
    # With another sample, a resumed run must not compare its scores with the earlier ones.
    fingerprints = train.fingerprint, f"{validation.fingerprint}{size or ''}" if validation else ""
    setup = Setup(args, model, extractor, data, fingerprints, train, validation or None, size)
    has_references = any(example.summary for example in validation or ())
    checker = _claim_checker(args) if validation or getattr(args, "check_references", False) else None
    names = [*(REFERENCE_METRICS if has_references else ()), *REFERENCE_FREE_METRICS, "hedged_summaries"]
    names += CLAIM_METRICS if checker else ()
    return replace(setup, why_references=why_references, checker=checker, metric_names=names)


def _hold_out(args: SummarizerConfig, train: Examples, start: str | None) -> Examples | None:
    """Move some rows out of `train`, and return them."""
    held = held_out((example.document for example in train), args.validation_split_percentage, start)
    if args.eval_strategy == "no" or not any(held):
        return None
    log.info(f"{sum(held)} of {len(held)} rows are held out for validation. `--eval_strategy no` trains on all.")
    validation = copy(train)
    validation.keep(held)
    train.keep([not is_held for is_held in held])
    return validation


def _claim_checker(args: SummarizerConfig) -> MeanClaimScore | None:
    """Load the checker of references and of validation. The default one is shared with the claim rewards."""
    if args.checker == "none":
        return None
    try:
        with torch.random.fork_rng(devices=[]):  # Loading the checker draws random numbers.
            return MeanClaimScore(None if args.checker == "default" else args.checker, device=str(args.device))
    except ErosError as error:
        if args.checker != "default":
            raise
        log.warning(f"neither references nor validation are checked: {error} `--checker none` leaves checking out.")
        return None


def refuse_chat(setup: Setup, instead: str) -> None:
    """Raise ErosError if an encoder-decoder's trainer has got a chat model, or an option for one."""
    if setup.is_chat:
        raise ErosError(f"this is a chat model, which TRL's trainer takes. Use or subclass eros.{instead}.")
    if name := next(iter(setup.args.trl_options or ()), None) or setup.args.non_default(_LOADING):
        raise ErosError(f"{name} is an option of TRL, which trains only chat models. Leave it out for this one.")


def _starting_model(args: SummarizerConfig, inputs: Inputs) -> SpanCopyModel:
    """Return the model with any earlier adapter merged, set to read and write as `args` say."""
    set_seed(args.seed)
    given = inputs.model
    if isinstance(given, PeftModel):
        raise ErosError("model: it has an adapter already. Pass the plain model, with peft_config or use_peft.")
    if isinstance(given, torch.nn.Module) and (name := args.non_default(_LOADING)):
        raise ErosError(f"{name} says how to load a model, and this one is loaded already. Leave it out.")
    if isinstance(given, SpanCopyModel):
        model = given
    elif isinstance(given, PreTrainedModel):
        if inputs.tokenizer is None and not given.name_or_path:
            raise ErosError("model: it has no name to find a tokenizer by. Pass one as processing_class.")
        model = wrap(given, inputs.tokenizer or AutoTokenizer.from_pretrained(given.name_or_path))
    else:
        source = given or args.model_name_or_path
        is_chat = is_chat_model(source, args.model_revision)
        options = _chat_loading_options(args, has_lora=args.use_peft or bool(inputs.peft_config)) if is_chat else {}
        with as_eros_error(f"model {source}: it cannot be loaded as asked", "Install what it needs.", ImportError):
            model = load_model(source, tokenizer=inputs.tokenizer, revision=args.model_revision, **options)
    model.backbone.unfreeze_encoder()
    merge_adapter(model)
    set_reading(model, args.max_source_length, args.prompt)
    # Training teaches the model when to stop. A minimum from its earlier data would overrule that.
    model.generation_config.min_new_tokens = None
    set_decoding(model, args)
    return model


def set_decoding(model: SpanCopyModel, args: SummarizerConfig) -> None:
    decoding = Decoding(
        num_beams=args.generation_num_beams,
        no_repeat_ngram_size=args.generation_no_repeat_ngram_size,
        length_penalty=args.generation_length_penalty,
        encoder_repetition_penalty=args.generation_encoder_repetition_penalty,
        word_repetition_penalty=args.generation_word_repetition_penalty,
        min_target_length=args.generation_min_length,
        max_target_length=args.max_target_length,
    )
    model.backbone.pretrained.generation_config = decoding.applied_to(model)


def _chat_loading_options(args: SummarizerConfig, has_lora: bool) -> dict[str, Any]:
    """Return the options of `from_pretrained`. Weights that LoRA leaves frozen need no fp32."""
    usual = "float32"
    if has_lora and args.bf16:
        usual = "bfloat16"
    elif has_lora and fastest_dtype(args.device) == torch.bfloat16:
        usual = "auto"
    config = ModelConfig(**{name: getattr(args, name) for name in _LOADING.split()} | {"dtype": args.dtype or usual})
    options = {"dtype": config.dtype, "attn_implementation": config.attn_implementation}
    if config.load_in_4bit or config.load_in_8bit:
        if not has_lora:
            raise ErosError("quantized weights cannot be trained. Add --use_peft.")
        config.dtype = "bfloat16" if config.dtype == "auto" else config.dtype
        options |= {"quantization_config": get_quantization_config(config), "device_map": {"": args.device}}
    return options


def choose_trained_weights(setup: Setup, adapter: LoraConfig | None) -> None:
    """Add the adapter, and freeze the encoder, as the options say."""
    args = setup.args
    backbone = setup.model.backbone
    for name in backbone.unused_modules():  # Other ranks would wait for their gradients.
        backbone.pretrained.get_submodule(name).requires_grad_(False)
    if adapter:
        add_adapter(setup.model, adapter, decoder_only=args.freeze_encoder)
    else:
        setup.model.settings = replace(setup.model.settings, origin=None)
    if args.freeze_encoder:
        backbone.freeze_encoder(args.encoder_cache_gb)


def lora_config(args: RunConfig) -> LoraConfig | None:
    if not args.use_peft:
        return None
    options = {name: getattr(args, name) for name in GROUPS["LoRA"].split()}
    config = get_peft_config(ModelConfig(use_peft=True, lora_task_type=None, **options))
    # TRL turns a list of one name into a bare text, which peft then reads as a regular expression.
    if isinstance(config.target_modules, str) and config.target_modules.isidentifier():
        config.target_modules = [config.target_modules]
    return config


def prepare_rows(setup: Setup, examples: Examples, preparation: Preparation, lazy: bool = False) -> PreparedDataset:
    """Tag and tokenize the examples, and report what is cut or repaired. `lazy` rows are prepared as they are taken."""
    workers = tagging_workers(setup)
    rows = prepare_dataset(examples, preparation, keep_cells=bool(setup.rewards), lazy=lazy, workers=workers)
    if not lazy:
        rows.truncation("source", Truncation.of_documents(setup.model.reading)).report()
    if preparation.labeling:
        limit = setup.args.max_target_length
        rows.truncation("target", Truncation(f"references are cut at max_target_length {limit}")).report()
        report_repairs(rows.repairs())
    return rows


def tagging_workers(setup: Setup) -> int:
    """Return the number of processes that tag documents for this rank. On a CPU they would take the model's cores."""
    if any(part.kind not in ("spacy", "terms") for part in parse_spec(setup.extractor.spec)):
        return 0  # The other taggers run on the device, or are the user's functions.
    if setup.args.dataset_num_proc is not None:
        return setup.args.dataset_num_proc
    if (multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) != "fork":
        return 0  # A spawned process runs the user's script again, unless the script guards against that.
    cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if setup.args.device.type == "cpu" else max(0, min(_MOST_WORKERS, cores - 2))
