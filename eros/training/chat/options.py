"""Refuses the options that a chat model's run cannot use, and hands the others to TRL."""

from dataclasses import fields
from typing import Any

import trl
from transformers import TrainingArguments

from eros.limits import check_type
from eros.training.config import RunConfig
from eros.training.micro_batches import token_budget
from eros.training.setup import Setup
from eros_extraction.errors import ErosError, as_eros_error

_NO_MEANING = {
    "it has no encoder": "freeze_encoder",
    "it has no encoder's states": "encoder_cache_gb",
    "it has no heads": "backbone_weight relevance_weight head_learning_rate",
    "TRL has no PPO, and so no value head": "gamma lam cliprange_value vf_coef",
    "TRL's trainers lack it": "target_kl horizon max_resample_times num_mini_batches",
}
_SET_BY_EROS = {
    "eros loads the model": "model_init_kwargs trust_remote_code chat_template_path chat_template_kwargs eos_token "
    "pad_token",
    "eros tokenizes and orders the rows": "dataset_text_field dataset_kwargs shuffle_dataset completion_only_loss "
    "assistant_only_loss truncation_mode",
    "max_source_length and max_target_length set the lengths": "max_length",
    "the entity penalty needs each summary in a row of its own": "packing packing_strategy eval_packing padding_free",
    "per_device_train_batch_size sets the documents of a step": "generation_batch_size steps_per_generation",
    "rewards takes NAME=WEIGHT": "reward_weights",
    "eros validates": "num_generations_eval",
    "samples.jsonl has the samples": "log_completions log_completions_hub_repo",
    "a resumed run would lose its state": "sync_ref_model use_adaptive_entropy",
    "the pairs are made later": "precompute_ref_log_probs precompute_ref_batch_size",
}
_ROWS_MEASURED = 128
_HELD_BACK = ("eval_strategy", "eval_on_start", "load_best_model_at_end")
"""TRL would tie these options to a data set of its own, and to the saving schedule. The loop gets them later."""


def own_options(kind: type[RunConfig], *configs: str) -> list[str]:
    """Return the options that those configs of TRL add to transformers' and `kind` lacks."""
    known = {field.name for field in fields(TrainingArguments)} | set(kind.options())
    return list(dict.fromkeys(f.name for name in configs for f in fields(getattr(trl, name)) if f.name not in known))


def check_options(setup: Setup, config: type) -> None:
    """Raise ErosError for an option that cannot act in TRL's trainer, whose config is `config`."""
    args = setup.args
    if not setup.is_chat:
        raise ErosError(f"model {args.model_name_or_path}: it is no chat model. Use the trainer of its stage.")
    for why, names in _NO_MEANING.items():
        if (given := args.non_default(names)) and getattr(args, given) is not False:
            raise ErosError(f"{given} has no meaning for a chat model: {why}. Leave it out.")
    for name, value in (args.trl_options or {}).items():
        if name not in own_options(type(args), config.__name__):
            raise ErosError(f"{name} is not an option of TRL's {config.__name__} that eros hands on. Leave it out.")
        if reason := next((why for why, names in _SET_BY_EROS.items() if name in names.split()), None):
            raise ErosError(f"{name} cannot be handed to TRL: {reason}. Leave it out.")
        check_type(config, name, value)


def trl_arguments(setup: Setup, config: type, **stage: Any) -> dict[str, Any]:
    """Return the model, the tokenizer and the config for a trainer of TRL. `stage` has that trainer's own options."""
    args = setup.args
    shared = {field.name for field in fields(TrainingArguments)} & set(args.options()) - set(_HELD_BACK)
    options = {name: getattr(args, name) for name in [*shared, "remove_unused_columns", "dataloader_pin_memory"]}
    options |= {"bf16": args.mixed_precision == "bf16", "fp16": args.mixed_precision == "fp16"}
    options |= {"use_cache": True, "ddp_find_unused_parameters": False}
    if args.device.type == "cpu":  # TRL would pad further, for a GPU's kernels.
        options["pad_to_multiple_of"] = None
    # `trainer.args` shows eros's own options too, and like eros's config it takes one GPU at most.
    own = {name: getattr(args, name) for name in set(args.options()) - {field.name for field in fields(config)}}
    extended = type(config.__name__, (config,), own | {"n_gpu": property(lambda _: args.n_gpu)})
    with as_eros_error(f"TRL's {config.__name__} refuses the options", "Change them.", ValueError):
        theirs = extended(**options | stage | (args.trl_options or {}))
    tokenizer = setup.model.vocabulary.tokenizer
    return {"model": setup.model.backbone.pretrained, "args": theirs, "processing_class": tokenizer}


def fitting_batches(setup: Setup, rows: int, summaries: int = 1) -> dict[str, int]:
    """Return TRL's sizes for a batch of `rows`, each a document with that many `summaries`, if all were the longest."""
    args = setup.args
    sources = (row.source.ids for row in setup.train[:_ROWS_MEASURED])
    longest = summaries * (max(map(len, sources)) + setup.model.max_target_length)
    most = max(1, token_budget(args, setup.model) // longest)
    size = max(size for size in range(1, most + 1) if rows % size == 0) if most < rows else rows
    steps = args.gradient_accumulation_steps * rows // size
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps}
