"""The one loader of models: a folder that eros wrote, or any plain encoder-decoder."""

from dataclasses import replace
from pathlib import Path

import torch
from peft import PeftModel
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from eros.data.windows import MAX_SOURCE_LENGTH
from eros.extraction.errors import ErosError, first_line
from eros.extraction.loading import parse_spec, spec_of
from eros.extraction.pretrained import folder_for, load_pretrained, means_a_folder, refuse_missing_weights, set_kernels
from eros.model.encoder import encode_rows
from eros.model.saving import ADAPTER_FILE, BASE_FOLDER, HEAD_FILE, extractor_folder
from eros.model.settings import SETTINGS_FILE, Settings
from eros.model.spancopy import T5_WINDOW, SpanCopyModel

DEFAULT_TARGET_LENGTH = 128
_TESTED_TYPES = ("bart", "t5", "pegasus")


def load_model(
    name: str | Path, dtype: str = "float32", tokenizer: PreTrainedTokenizerBase | None = None
) -> SpanCopyModel:
    """Load onto the CPU, in evaluation mode. An adapter stays apart from the weights it adapts."""
    refuse_missing_folder(name)
    folder = folder_for(str(name), SETTINGS_FILE)
    try:
        if any((folder / part).exists() for part in (SETTINGS_FILE, HEAD_FILE, ADAPTER_FILE)):
            return _load_ours(folder, dtype, tokenizer).eval()
        name = str(folder) if folder.exists() else str(name)
        if not AutoConfig.from_pretrained(name).is_encoder_decoder:
            raise ErosError(f"model {name}: it is not an encoder-decoder. Use a BART, T5 or PEGASUS model.")
        return wrap(_load_backbone(name, dtype), tokenizer or AutoTokenizer.from_pretrained(name)).eval()
    except ErosError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        what = "the folder holds no whole model" if folder.exists() else "no such folder, and no such Hub model"
        raise ErosError(
            f"model {name}: {what} ({first_line(error)}). Give the output_dir of a finished run, one of its "
            "checkpoints, or a Hub name such as facebook/bart-base."
        ) from error


def refuse_missing_folder(name: str | Path) -> None:
    if (isinstance(name, Path) or means_a_folder(name)) and not Path(name).expanduser().exists():
        raise ErosError(f"model {name}: there is no such folder. Check the path, or train that model first.")


def wrap(
    backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: Settings | None = None
) -> SpanCopyModel:
    """A transformers model as ours. Without `settings` it has no copy head, and reads as much as it was built to."""
    config, generation = backbone.config, backbone.generation_config
    set_kernels(backbone, False)
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ErosError(f"model {config.name_or_path}: it has no usable tokenizer. Save a tokenizer.json beside it.")
    if settings is None:
        task = (getattr(config, "task_specific_params", None) or {}).get("summarization", {})
        settings = Settings(getattr(config, "max_position_embeddings", T5_WINDOW), task.get("prefix", ""))
    if generation.decoder_start_token_id is None:
        generation.decoder_start_token_id = tokenizer.pad_token_id
    # One way to state each length. A forced end token would hide that a summary was cut off.
    default_length = min(DEFAULT_TARGET_LENGTH, settings.max_source_length)
    generation.max_new_tokens = generation.max_new_tokens or (generation.max_length or default_length + 1) - 1
    generation.min_new_tokens = generation.min_new_tokens or max(0, (generation.min_length or 0) - 1) or None
    generation.max_length = generation.min_length = generation.forced_eos_token_id = None
    model = SpanCopyModel(backbone, tokenizer, settings)
    if config.model_type not in _TESTED_TYPES:
        _check_architecture(model)
    return model


def check_target_length(model: SpanCopyModel, value: int | None) -> None:
    _check_length("max_target_length", value, len(model.opening), model.position_limit, "the model's limit")


def set_reading(model: SpanCopyModel, max_source_length: int | None, extractor: str | None) -> None:
    """Change how the model reads a document. None keeps what it was saved with."""
    old, vocabulary = model.settings, model.vocabulary
    added = vocabulary.source_opening + vocabulary.tokenize(old.source_prefix)[0] + vocabulary.source_closing
    _check_length("max_source_length", max_source_length, len(added) + 1, MAX_SOURCE_LENGTH, "what eros reads")
    model.settings = replace(
        old, max_source_length=max_source_length or old.max_source_length, extractor=extractor or old.extractor
    )


def load_weights(model: SpanCopyModel, folder: Path) -> None:
    """Put a checkpoint's weights into `model`, which an optimizer may already hold."""
    stored = load_model(folder)
    if (stored.settings.picker is None) != (model.settings.picker is None):
        raise ErosError(f"{folder}: of it and this run, only one has a picker. Give the pick_ratio that it had.")
    try:
        model.load_state_dict(stored.state_dict())
    except RuntimeError as error:
        raise ErosError(
            f"{folder}: its weights do not fit this run. Give the model, copy_head, relevance_weight, "
            "freeze_encoder and LoRA options that it was trained with."
        ) from error


def _load_ours(folder: Path, dtype: str, tokenizer: PreTrainedTokenizerBase | None) -> SpanCopyModel:
    settings = Settings.read(folder)
    parts = [
        part._replace(name=str(folder.resolve() / part.name)) if part.name == extractor_folder(at) else part
        for at, part in enumerate(parse_spec(settings.extractor))
    ]
    settings = replace(settings, extractor=spec_of(parts))
    adapted = (folder / BASE_FOLDER).exists() or (folder / ADAPTER_FILE).exists()
    if adapted and not ((folder / BASE_FOLDER).exists() and (folder / ADAPTER_FILE).exists()):
        raise FileNotFoundError(f"a LoRA model needs both {BASE_FOLDER}/ and {ADAPTER_FILE}")
    backbone = _load_backbone(str(folder / BASE_FOLDER if adapted else folder), dtype)
    backbone.generation_config = type(backbone.generation_config).from_pretrained(folder)
    model = wrap(backbone, tokenizer or AutoTokenizer.from_pretrained(folder), settings)
    if model.head is not None:
        model.head.load_state_dict(load_file(folder / HEAD_FILE))
    if adapted:
        model.backbone = PeftModel.from_pretrained(backbone, str(folder), torch_device="cpu")
    return model


def _load_backbone(name: str, dtype: str) -> PreTrainedModel:
    backbone, loaded = load_pretrained(AutoModelForSeq2SeqLM, name, dtype=dtype)
    refuse_missing_weights(loaded, unless="embed_positions")  # PEGASUS computes its position table.
    return backbone


@torch.no_grad()
def _check_architecture(model: SpanCopyModel) -> None:
    """We call the encoder, decoder and output layer ourselves. See that this gives the backbone's own logits."""
    model.eval()
    ids = torch.tensor([model.opening + model.vocabulary.tokenize("A short test.")[0]], device=model.device)
    try:
        own = model.backbone(input_ids=ids, decoder_input_ids=ids)
        decoder = model.backbone.get_decoder()
        states = encode_rows(model.backbone.get_encoder(), list(ids))[0][None]
        hidden = decoder(inputs_embeds=decoder.embed_tokens(ids), encoder_hidden_states=states)
        same = torch.allclose(
            model.token_logits(hidden.last_hidden_state[0]), own.logits[0].float(), atol=1e-2, rtol=1e-2
        )
    except (AttributeError, TypeError, ValueError):
        same = False
    if not same:
        raise ErosError(f"eros cannot run {model.backbone.config.model_type} models. Use BART, T5 or PEGASUS.")


def _check_length(option: str, value: int | None, least: int, most: int | None, limit: str) -> None:
    if value is not None and value < least:
        raise ErosError(f"{option} is {value}, which leaves no room for text. Set it to {least} or more.")
    if value is not None and value > (most or value):
        raise ErosError(f"{option} is {value}, above {limit}. Set it to {most} or less.")
