"""Which options a chat model's run refuses, and which it hands to TRL."""

from dataclasses import fields
from typing import Any

import trl
from transformers import TrainingArguments

from eros.model.loader import is_chat_model
from eros.training.config import RunConfig, check_type
from eros.training.inputs import refuse_arguments
from eros.training.micro_batches import token_budget
from eros_extraction.errors import ErosError, first_line

_NO_MEANING = {
    "it has no encoder": "freeze_encoder encoder_cache_gb",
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
_ALIASES = {"beta": "kl_coef", "epsilon": "cliprange", "max_completion_length": "max_target_length"}
_ROWS_MEASURED = 128
_HELD_BACK = ("eval_strategy", "eval_on_start", "load_best_model_at_end")
"""TRL would tie them to a data set of its own, and to the saving schedule. `RunMixin` sets them for the loop."""


def own_options(kind: type[RunConfig], *configs: str) -> list[str]:
    """The options that those configs of TRL add to transformers' and `kind` lacks."""
    known = {field.name for field in fields(TrainingArguments)} | set(kind.options())
    return list(dict.fromkeys(f.name for name in configs for f in fields(getattr(trl, name)) if f.name not in known))


def check_options(args: Any, model: Any, config: type, arguments: dict[str, Any]) -> None:
    """`config` is TRL's, and `arguments` the trainer's. An option that TRL calls by another name becomes eros's."""
    if not is_chat_model(args.model_name_or_path if model is None else model, args.model_revision):
        raise ErosError(f"model {args.model_name_or_path}: it is no chat model. Use the trainer of its stage.")
    refuse_arguments("a chat model's trainer", {name: arguments.get(name) for name in ("data_collator", "model_init")})
    for why, names in _NO_MEANING.items():
        asked = (name for name in names.split() if args.is_set(name) and getattr(args, name) is not False)
        if given := next(asked, None):
            raise ErosError(f"{given} has no meaning for a chat model: {why}. Leave it out.")
    args.head_learning_rate = None
    args.trl_options = dict(args.trl_options or {})
    for name, value in list(args.trl_options.items()):
        if name not in own_options(type(args), config.__name__):
            raise ErosError(f"{name} is not an option of TRL's {config.__name__} that eros hands on. Leave it out.")
        if reason := next((why for why, names in _SET_BY_EROS.items() if name in names.split()), None):
            raise ErosError(f"{name} cannot be handed to TRL: {reason}. Leave it out.")
        check_type(config, name, value)
        if ours := _ALIASES.get(name):
            if args.is_set(ours) and getattr(args, ours) != value:
                raise ErosError(f"{name} is TRL's name for {ours}, and both are given. Keep one.")
            args.give(ours, args.trl_options.pop(name))


def trl_arguments(task: Any, config: type, **stage: Any) -> dict[str, Any]:
    """The model, the tokenizer and the config for a trainer of TRL. `stage` has the options that are its own."""
    args = task.args
    shared = {field.name for field in fields(TrainingArguments)} & set(args.options()) - set(_HELD_BACK)
    options = {name: getattr(args, name) for name in shared} | {"use_cache": True, "ddp_find_unused_parameters": False}
    if args.device.type == "cpu":  # TRL would pad further, for a GPU's kernels.
        options |= {"use_cpu": True, "pad_to_multiple_of": None}
    on_one_gpu = type(config.__name__, (config,), {"n_gpu": property(lambda _: args.n_gpu)})
    try:
        theirs = on_one_gpu(**options | stage | args.trl_options)
    except ValueError as error:
        raise ErosError(f"TRL's {config.__name__}: {first_line(error)}") from error
    for name in args.options():
        if not hasattr(theirs, name):
            setattr(theirs, name, getattr(args, name))
    model = task.model
    tokenizer = model.vocabulary.tokenizer
    return {"model": model.backbone.pretrained, "args": theirs, "processing_class": tokenizer, "eval_dataset": None}


def fitting_batches(task: Any, rows: int, summaries: int = 1) -> dict[str, int]:
    """TRL's sizes for a batch of `rows`, each of a document and that many `summaries`, if all were the longest."""
    args = task.args
    sources = (row.source.ids for row in task.train_dataset[:_ROWS_MEASURED])
    longest = summaries * (max(map(len, sources)) + task.model.max_target_length)
    most = max(1, token_budget(args, task.model) // longest)
    size = max(size for size in range(1, most + 1) if rows % size == 0) if most < rows else rows
    steps = args.gradient_accumulation_steps * rows // size
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps}
