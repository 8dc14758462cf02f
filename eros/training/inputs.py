"""A config, and what was passed in Python, to the examples and the model that a run starts from."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from peft import LoraConfig, PeftModel
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, set_seed
from trl import ModelConfig, get_peft_config

from eros.data.examples import Example, examples_of
from eros.data.tables import Table, read_dataset, read_table, table_of
from eros.inference.options import Decoding
from eros.model.loading import load_model, set_reading, wrap
from eros.model.lora import add_adapter, merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.terminal import log
from eros.training.config import RunConfig
from extraction.errors import ErosError

Rows = Iterable[Mapping[str, Any]]
Model: TypeAlias = str | Path | PreTrainedModel | SpanCopyModel


def read_examples(args: RunConfig, rows: Rows | None, role: str, why_references: str | None) -> list[Example]:
    """The `train` or `validation` examples, from whichever one source is given. Validation may have none."""
    table = _table(args, rows, role)
    if table is None and role == "train":
        raise ErosError("there is no training data. Give --train_file or --dataset_name.")
    return [] if table is None else checked_examples(args, table, why_references)


def checked_examples(args: RunConfig, table: Table, why_references: str | None) -> list[Example]:
    if why_references and args.columns.match("summary", table.header) is None:
        try:
            args.columns.find("summary", table.header, table.source, required=True)
        except ErosError as error:
            raise ErosError(f"{error} ({why_references}.)") from None
    need, optional = (["summary"], []) if why_references else ([], ["summary"])
    return examples_of(table, args.columns, need, optional=optional, skip_blank_rows=args.skip_blank_rows)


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
        return read_table(Path(file).expanduser(), args.columns)
    return read_dataset(args.dataset_name, args.dataset_config, split) if args.dataset_name and split else None


def starting_model(args: RunConfig, given: Model | None, tokenizer: PreTrainedTokenizerBase | None) -> SpanCopyModel:
    """The model with any earlier adapter merged, set to read and write as `args` say."""
    set_seed(args.seed)
    if isinstance(given, PeftModel):
        raise ErosError("model: it has an adapter already. Pass the plain model, with peft_config or use_peft.")
    if isinstance(given, SpanCopyModel):
        model = given
    elif isinstance(given, PreTrainedModel):
        if tokenizer is None and not given.name_or_path:
            raise ErosError("model: it has no name to find a tokenizer by. Pass one as processing_class.")
        model = wrap(given, tokenizer or AutoTokenizer.from_pretrained(given.name_or_path))
    else:
        model = load_model(args.model_name_or_path, tokenizer=tokenizer)
    model.thaw_encoder()
    merge_adapter(model)
    set_reading(model, args.max_source_length, args.extractor)
    decoding = Decoding(
        num_beams=args.generation_num_beams,
        no_repeat_ngram_size=args.generation_no_repeat_ngram_size,
        max_target_length=args.max_target_length,
    )
    model.backbone.generation_config = decoding.applied_to(model)
    # Training teaches the model when to stop. A minimum from its earlier data would overrule that.
    model.generation_config.min_new_tokens = None
    return model


def choose_trained_weights(model: SpanCopyModel, args: RunConfig, peft_config: LoraConfig | None) -> None:
    """Add the adapter, and freeze the encoder, where asked."""
    lora = ModelConfig(
        use_peft=args.use_peft,
        lora_task_type="SEQ_2_SEQ_LM",
        lora_r=args.lora_r,
        lora_alpha=args.lora_alpha,
        lora_dropout=args.lora_dropout,
        lora_target_modules=args.lora_target_modules,
        use_rslora=args.use_rslora,
    )
    config = peft_config or get_peft_config(lora)
    if config is None and any(getattr(args, name) != getattr(RunConfig, name) for name in _LORA_OPTIONS):
        log.warning("the LoRA options have no effect without use_peft, so all weights are trained.")
    if config is not None:
        # TRL turns a list of one name into a bare text, which peft then reads as a regular expression.
        if peft_config is None and isinstance(config.target_modules, str) and config.target_modules.isidentifier():
            config.target_modules = [config.target_modules]
        add_adapter(model, config, decoder_only=args.freeze_encoder)
    if args.freeze_encoder:
        model.freeze_encoder(args.encoder_cache_gb)


_LORA_OPTIONS = ("lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "use_rslora")
