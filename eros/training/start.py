"""The summarizer that a run starts from, and the trainer that suits its family."""

import hashlib
from collections.abc import Callable
from functools import wraps
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeAlias

import torch
from peft import PeftModel
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, set_seed
from trl import ModelConfig, get_quantization_config

from eros.generation.options import Decoding
from eros.model.loader import is_chat_model, load_model, set_reading, wrap
from eros.model.lora import merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.training.config import GROUPS
from eros.training.summarizer_config import SummarizerConfig
from eros_extraction.errors import ErosError, first_line
from eros_extraction.pretrained import fastest_dtype

Model: TypeAlias = str | Path | PreTrainedModel | SpanCopyModel

_LOADING = [name for name in GROUPS["chat models"].split() if name not in ("prompt", "trl_options")]


def by_family(init: Callable[..., None], config: type[SummarizerConfig], for_chat: str) -> Any:
    """A `__new__` that gives a chat model to `for_chat`, which is imported only then, since TRL takes seconds."""

    @wraps(init)
    def new(cls: type, *arguments: Any, **options: Any) -> Any:
        if "__new__" in vars(cls):  # A user's subclass gets what it asked for.
            given = signature(init).bind(cls, *arguments, **options).arguments
            args = given.get("args") or config()
            model = args.model_name_or_path if given.get("model") is None else given["model"]
            if not options.get("model_init") and is_chat_model(model, args.model_revision):
                return resolve_name(for_chat)(*arguments, **options)
        return object.__new__(cls)

    return new


def refuse_chat(args: SummarizerConfig, model: Model | None, instead: str) -> None:
    """For the trainers of encoder-decoders."""
    if is_chat_model(args.model_name_or_path if model is None else model, args.model_revision):
        raise ErosError(f"this is a chat model, which TRL's trainer takes. Use or subclass eros.{instead}.")
    if name := next(iter(args.trl_options or filter(args.is_set, _LOADING)), None):
        raise ErosError(f"{name} is an option of TRL, which trains only chat models. Leave it out for this one.")


def starting_model(
    args: SummarizerConfig, given: Model | None, tokenizer: PreTrainedTokenizerBase | None, has_peft_config: bool
) -> SpanCopyModel:
    """The model with any earlier adapter merged, set to read and write as `args` say."""
    set_seed(args.seed)
    if isinstance(given, PeftModel):
        raise ErosError("model: it has an adapter already. Pass the plain model, with peft_config or use_peft.")
    if isinstance(given, torch.nn.Module) and (name := next(filter(args.is_set, _LOADING), None)):
        raise ErosError(f"{name} says how to load a model, and this one is loaded already. Leave it out.")
    if isinstance(given, SpanCopyModel):
        model = given
    elif isinstance(given, PreTrainedModel):
        if tokenizer is None and not given.name_or_path:
            raise ErosError("model: it has no name to find a tokenizer by. Pass one as processing_class.")
        model = wrap(given, tokenizer or AutoTokenizer.from_pretrained(given.name_or_path))
    else:
        source = given or args.model_name_or_path
        is_chat = is_chat_model(source, args.model_revision)
        options = _chat_options(args, frozen=args.use_peft or has_peft_config) if is_chat else {}
        try:
            model = load_model(source, tokenizer=tokenizer, revision=args.model_revision, **options)
        except ImportError as error:
            raise ErosError(f"model {source}: it cannot be loaded as asked ({first_line(error)}).") from error
    model.backbone.unfreeze_encoder()
    merge_adapter(model)
    set_reading(model, args.max_source_length, args.prompt)
    decoding = Decoding(
        num_beams=args.generation_num_beams,
        no_repeat_ngram_size=args.generation_no_repeat_ngram_size,
        length_penalty=args.generation_length_penalty,
        encoder_repetition_penalty=args.generation_encoder_repetition_penalty,
        word_repetition_penalty=args.generation_word_repetition_penalty,
        min_target_length=args.generation_min_length,
        max_target_length=args.max_target_length,
    )
    # Training teaches the model when to stop. A minimum from its earlier data would overrule that.
    model.generation_config.min_new_tokens = None
    model.backbone.pretrained.generation_config = decoding.applied_to(model)
    return model


def _chat_options(args: SummarizerConfig, frozen: bool) -> dict[str, Any]:
    """For `from_pretrained`, by TRL's `ModelConfig`. Weights that LoRA leaves frozen need no fp32."""
    usual = "float32"
    if frozen and args.mixed_precision == "bf16":
        usual = "bfloat16"
    elif frozen and fastest_dtype(args.device) == torch.bfloat16:
        usual = "auto"
    config = ModelConfig(**{name: getattr(args, name) for name in _LOADING} | {"dtype": args.dtype or usual})
    options = {"dtype": config.dtype, "attn_implementation": config.attn_implementation}
    if config.load_in_4bit or config.load_in_8bit:
        if not frozen:
            raise ErosError("quantized weights cannot be trained. Add --use_peft.")
        config.dtype = "bfloat16" if config.dtype == "auto" else config.dtype
        options |= {"quantization_config": get_quantization_config(config), "device_map": {"": args.device}}
    return options


def weights_fingerprint(model: SpanCopyModel) -> str:
    """Tells one starting model from another, by a sample of each weight that is not the new adapter's."""
    samples = [
        weights.detach().flatten()[:: max(1, weights.numel() // 64)].float().cpu().numpy()
        for name, weights in model.named_parameters()
        if "lora_" not in name
    ]
    # Merging an adapter rounds differently from machine to machine, which the signs alone survive.
    return hashlib.sha256(b"".join(sorted((sample > 0).tobytes() for sample in samples))).hexdigest()[:16]
