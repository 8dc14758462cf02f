"""Loads every model: a folder that eros wrote, a peft adapter, or a plain encoder-decoder or chat model."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftConfig, PeftModel
from peft.utils import CONFIG_NAME as ADAPTER_CONFIG
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file

from eros.data.chat import check_prompt
from eros.data.windows import MAX_SOURCE_LENGTH
from eros.model.backbones.causal import CausalBackbone
from eros.model.backbones.seq2seq import Seq2SeqBackbone
from eros.model.folder import ADAPTER_FILE, BASE_FOLDER, HEAD_FILE, MERGED_FILE, PROCESSOR_FILES
from eros.model.guard import adapter_config, backbone_config, is_guarded
from eros.model.lora import merge_adapter, saved_vocab_size
from eros.model.settings import SETTINGS_FILE, ModelSettings
from eros.model.spancopy import SpanCopyModel
from eros.model.stored_extractor import from_store, refuse_foreign_code
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.loader import ExtractorLike, load_extractor
from eros_extraction.pretrained import (
    folder_for,
    load_pretrained,
    means_a_folder,
    pretrained_in,
    refuse_missing_weights,
    set_kernels,
)

DEFAULT_TARGET_LENGTH = 128


def load_model(
    name: str | Path,
    dtype: str = "float32",
    tokenizer: PreTrainedTokenizerBase | None = None,
    revision: str | None = None,
    **options: Any,
) -> SpanCopyModel:
    """Load a model onto the CPU, in evaluation mode, with any adapter unmerged. `options` go to `from_pretrained`."""
    options["dtype"] = dtype
    refuse_missing_folder(name)
    folder = folder_for(str(name), SETTINGS_FILE, revision)
    problem = "the folder holds no complete model" if folder.exists() else "there is no such folder or Hub model"
    advice = "Give the output_dir of a finished run, one of its checkpoints, or a Hub name such as facebook/bart-base."
    with as_eros_error(f"model {name}: {problem}", advice, OSError, ValueError, RuntimeError, SafetensorError):
        if _is_saved_by_eros(folder):
            return _load_saved(folder, tokenizer, options).eval()
        adapter = folder_for(str(name), ADAPTER_CONFIG, revision)
        if (adapter / ADAPTER_CONFIG).exists():
            return _load_adapter(adapter, tokenizer, options).eval()
        name = str(folder if folder.exists() else name)
        pretrained = _load_pretrained(name, revision, **options)
        model = wrap(pretrained, tokenizer or AutoTokenizer.from_pretrained(name, revision=revision))
        model.settings = replace(model.settings, origin={"name": name, "revision": revision})
        return model.eval()


def is_chat_model(model: str | Path | torch.nn.Module, revision: str | None = None) -> bool:
    """Return whether the config is a chat model's. An unreadable config is not, and `load_model` then explains why."""
    if isinstance(model, torch.nn.Module):
        return _family(pretrained_in(model).config).is_chat
    refuse_missing_folder(model)
    folder = folder_for(str(model), ADAPTER_CONFIG, revision)
    with suppress(OSError, ValueError):
        if _has_base(folder):
            return is_chat_model(folder / BASE_FOLDER)
        if (folder / ADAPTER_CONFIG).exists():
            adapter = LoraConfig.from_json_file(folder / ADAPTER_CONFIG)
            return is_chat_model(adapter.get("base_model_name_or_path") or "", adapter.get("revision"))
        config = backbone_config(str(folder)) if folder.exists() else backbone_config(str(model), revision)
        return _family(config).is_chat
    return False


def refuse_missing_folder(name: str | Path) -> None:
    if (isinstance(name, Path) or means_a_folder(name)) and not Path(name).expanduser().exists():
        raise ErosError(f"model {name}: there is no such folder. Check the path, or train that model first.")


def wrap(
    pretrained: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: ModelSettings | None = None
) -> SpanCopyModel:
    """Wrap a transformers model. Without `settings` it gets no copy head, and reads as much as it was built to."""
    config = pretrained.config
    set_kernels(pretrained, False)
    family = _family(config)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ErosError(f"model {config.name_or_path}: it has no tokenizer. Save its tokenizer in the same folder.")
    if not tokenizer.is_fast:
        raise ErosError(
            f"model {config.name_or_path}: its {type(tokenizer).__name__} gives no character offsets, by which eros "
            "finds names among tokens. Use another model, such as BART or T5, or mBART or mT5 for other languages."
        )
    backbone = family(pretrained, tokenizer)
    if backbone.unused_modules():
        backbone.processor_files = _processor_files(tokenizer.name_or_path)
    if settings is None:
        settings = replace(backbone.default_settings(), origin={"name": config.name_or_path})
        # A stock minimum length makes a model write on past its end, and what it adds is invented.
        backbone.generation_config.min_length = backbone.generation_config.min_new_tokens = None
    # Each length is stated once, in new tokens. A forced end token would hide that a summary was cut off.
    generation = backbone.generation_config
    default_length = min(DEFAULT_TARGET_LENGTH, settings.max_source_length)
    generation.max_new_tokens = generation.max_new_tokens or (generation.max_length or default_length + 1) - 1
    generation.min_new_tokens = generation.min_new_tokens or max(0, (generation.min_length or 0) - 1) or None
    generation.max_length = generation.min_length = generation.forced_eos_token_id = None
    generation.num_return_sequences = None
    model = SpanCopyModel(backbone, settings)
    test_ids = model.opening + model.vocabulary.tokenize("A short test.")[0]
    backbone.verify(torch.tensor([test_ids], device=model.device))
    return model


def check_target_length(model: SpanCopyModel, value: int | None) -> None:
    if value is not None:
        _check_length("max_target_length", value, len(model.opening), model.target_limit)


def set_reading(model: SpanCopyModel, max_source_length: int | None, prompt: str | None = None) -> None:
    """Set how many tokens the model reads, and a chat model's prompt. None keeps the saved value."""
    if prompt is not None and not model.backbone.is_chat:
        raise ErosError(f"prompt is for chat models, and this is a {model.backbone.config.model_type}. Leave it out.")
    check_prompt(prompt)
    length = model.settings.max_source_length if max_source_length is None else max_source_length
    prefix = prompt or model.settings.source_prefix
    if prompt or max_source_length is not None:
        least = model.vocabulary.frame_length(prefix) + 1
        most = model.backbone.window if model.backbone.is_chat else MAX_SOURCE_LENGTH
        _check_length("max_source_length", length, least, most)
    model.settings = replace(model.settings, max_source_length=length, source_prefix=prefix)


def set_extractor(
    model: SpanCopyModel, given: ExtractorLike | None, use_kernels: bool = False, device: str | None = None
) -> Extractor:
    """Load the `given` extractor and make it the model's, or else load the one that the model was saved with."""
    if not given:
        refuse_foreign_code(model.settings.extractor)
    extractor = load_extractor(given or model.settings.extractor, use_kernels=use_kernels, device=device)
    model.settings = replace(model.settings, extractor=extractor.spec)
    return extractor


def load_weights(model: SpanCopyModel, folder: Path) -> None:
    """Put a checkpoint's weights into `model`, which an optimizer may already hold."""
    stored = load_model(folder, "auto")
    if (stored.settings.picker is None) != (model.settings.picker is None):
        raise ErosError(f"{folder}: it and this run differ in having a picker. Give the pick_ratio that it had.")
    try:
        model.load_state_dict(stored.state_dict())
    except RuntimeError as error:
        raise ErosError(
            f"{folder}: its weights do not fit this run. Give the model, copy_head, relevance_weight, "
            "freeze_encoder and LoRA options that it was trained with."
        ) from error
    model.settings = replace(model.settings, informed_head=stored.settings.informed_head)


def _is_saved_by_eros(folder: Path) -> bool:
    """Recognize eros's folder by any of its parts, so that one which has lost a file is not taken for a plain model."""
    return (folder / SETTINGS_FILE).exists() or (folder / HEAD_FILE).exists() or is_guarded(folder) or _has_base(folder)


def _load_saved(folder: Path, tokenizer: PreTrainedTokenizerBase | None, options: dict[str, Any]) -> SpanCopyModel:
    settings = ModelSettings.read(folder)
    settings = replace(settings, extractor=from_store(settings.extractor, folder))
    adapted = (folder / ADAPTER_CONFIG).exists() or (folder / ADAPTER_FILE).exists()
    if adapted and settings.origin and not (is_guarded(folder) or _has_base(folder)):  # It is an exported adapter.
        pretrained = _load_pretrained(**settings.origin, **options)
    elif adapted and not _has_base(folder):
        raise FileNotFoundError(f"a LoRA model needs both {BASE_FOLDER}/ and {ADAPTER_FILE}")
    else:
        pretrained = _load_pretrained(str(folder / BASE_FOLDER if adapted else folder), **options)
    pretrained.generation_config = type(pretrained.generation_config).from_pretrained(folder)
    model = wrap(pretrained, tokenizer or AutoTokenizer.from_pretrained(folder, config=pretrained.config), settings)
    model.trained_by_eros = True
    model.merged = load_file(folder / MERGED_FILE) if (folder / MERGED_FILE).exists() else {}
    if model.head is not None:
        model.head.load_state_dict(load_file(folder / HEAD_FILE))
    if adapted:
        config = adapter_config(folder)
        model.backbone.pretrained = PeftModel.from_pretrained(pretrained, folder, config=config, torch_device="cpu")
    return model


def _has_base(folder: Path) -> bool:
    return (folder / ADAPTER_FILE).exists() and (folder / BASE_FOLDER).exists()


def _load_adapter(folder: Path, tokenizer: PreTrainedTokenizerBase | None, options: dict[str, Any]) -> SpanCopyModel:
    """Load a folder that peft wrote, on top of the base model that it names."""
    config = PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning or not config.base_model_name_or_path:
        raise ErosError(f"model {folder}: eros needs an adapter that names its base and can be merged, such as LoRA.")
    if tokenizer is None and (folder / "tokenizer_config.json").exists():
        tokenizer = AutoTokenizer.from_pretrained(folder)
    options = options | {"vocab_size": saved_vocab_size(folder)}
    try:
        model = load_model(config.base_model_name_or_path, tokenizer=tokenizer, revision=config.revision, **options)
    except ErosError as error:
        raise ErosError(f"adapter {folder}: its base does not load: {error}") from error
    merge_adapter(model)
    model.backbone.pretrained = PeftModel.from_pretrained(model.backbone.pretrained, str(folder), torch_device="cpu")
    return model


def auto_class(config: PreTrainedConfig) -> Any:
    """Return the transformers class that loads a model with this config. Raise ErosError if it cannot summarize."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_decoder", False):
        if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return transformers.AutoModelForImageTextToText
    raise ErosError(f"model {config.name_or_path}: it is not an encoder-decoder or a chat model. Try BART or T5.")


def _family(config: PreTrainedConfig) -> type[Seq2SeqBackbone | CausalBackbone]:
    return Seq2SeqBackbone if auto_class(config) is transformers.AutoModelForSeq2SeqLM else CausalBackbone


def _load_pretrained(
    name: str, revision: str | None = None, vocab_size: int | None = None, **options: Any
) -> PreTrainedModel:
    config = backbone_config(name, revision)
    pretrained, loading_info = load_pretrained(auto_class(config), name, config=config, revision=revision, **options)
    refuse_missing_weights(loading_info, unless="embed_positions")  # PEGASUS computes its position table.
    if vocab_size not in (None, len(pretrained.get_input_embeddings().weight)):
        pretrained.resize_token_embeddings(vocab_size)
    return pretrained


def _processor_files(source: str) -> dict[str, bytes]:
    files = {}
    for name in PROCESSOR_FILES:
        with suppress(OSError):
            files[name] = Path(cached_file(source, name)).read_bytes()
    return files


def _check_length(option: str, value: int, least: int, most: int | None) -> None:
    if value < least:
        raise ErosError(f"{option} is {value}, which leaves no room for text. Set it to {least} or more.")
    if most and value > most:
        raise ErosError(f"{option} is {value}, above the model's limit. Set it to {most} or less.")
