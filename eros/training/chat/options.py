"""Which options a chat model's run refuses, and which it hands to TRL."""

from dataclasses import fields
from typing import Any, get_type_hints

import trl
from transformers import TrainingArguments

from eros.training.config import RunConfig, fits
from eros_extraction.errors import ErosError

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
    "a resumed run would get another reference": "sync_ref_model",
}
_ALIASES = {"beta": "kl_coef", "epsilon": "cliprange", "max_completion_length": "max_target_length"}
_SHARED = "per_device_train_batch_size gradient_accumulation_steps max_grad_norm activation_checkpointing seed"


def own_options(kind: type[RunConfig], *configs: str) -> dict[str, Any]:
    """The options, with their types, that those configs of TRL add to transformers' and `kind` lacks."""
    known = {field.name for field in fields(TrainingArguments)} | set(kind.options())
    classes = [getattr(trl, name) for name in configs]
    return {f.name: get_type_hints(c)[f.name] for c in classes for f in fields(c) if f.name not in known}


def check_options(args: Any, config: str) -> None:
    """`config` names TRL's. An option that TRL only calls by another name becomes eros's."""
    for why, names in _NO_MEANING.items():
        if given := next(filter(args.is_set, names.split()), None):
            raise ErosError(f"{given} has no meaning for a chat model: {why}. Leave it out.")
    args.head_learning_rate, args.trl_options = None, dict(args.trl_options or {})
    hints = own_options(type(args), config)
    for name, value in list(args.trl_options.items()):
        if name not in hints:
            raise ErosError(f"{name} is not an option of TRL's {config} that eros hands on. Leave it out.")
        if reason := next((why for why, names in _SET_BY_EROS.items() if name in names.split()), None):
            raise ErosError(f"{name} cannot be handed to TRL: {reason}. Leave it out.")
        if not fits(value, hints[name]):
            raise ErosError(f"{name} is {value!r}. Set it to a value that TRL's {config} takes: {hints[name]}.")
        if ours := _ALIASES.get(name):
            if args.is_set(ours) and getattr(args, ours) != value:
                raise ErosError(f"{name} is TRL's name for {ours}, and both are given. Keep one.")
            setattr(args, ours, args.trl_options.pop(name))


def trl_config(args: Any, config: str, precision: str, **stage: Any) -> Any:
    """Of a trainer that takes steps and does nothing else. It logs each one, and writes no file."""
    options = {name: getattr(args, name) for name in _SHARED.split()}
    options |= {"bf16": precision == "bf16", "fp16": precision == "fp16", "use_cache": True}
    options |= {"logging_steps": 1, "logging_nan_inf_filter": False, "report_to": [], "disable_tqdm": True}
    options |= {"save_strategy": "no", "remove_unused_columns": False, "dataloader_pin_memory": False}
    options |= {"train_sampling_strategy": "sequential", "ddp_find_unused_parameters": False}
    if args.device.type == "cpu":  # TRL would pad further, for a GPU's kernels.
        options |= {"use_cpu": True, "pad_to_multiple_of": None}
    return getattr(trl, config)(**options | stage | args.trl_options)
