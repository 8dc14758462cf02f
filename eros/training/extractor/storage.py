"""An extractor in training: building it, and saving and loading it with its adapter."""

from copy import deepcopy
from pathlib import Path

from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, set_seed

from eros.extraction.eepd import storage
from eros.extraction.eepd.model import EEPD, Settings
from eros.extraction.errors import ErosError, first_line
from eros.model.loading import refuse_missing_folder
from eros.model.lora import with_adapter
from eros.model.saving import writing_model
from eros.training.extractor.config import ExtractorConfig
from eros.training.inputs import lora_config

_ADAPTER_FILE = "model_adapter.safetensors"
"""The encoder is saved with LoRA merged. This keeps the adapter too, for a run to resume from."""


def new_extractor(args: ExtractorConfig, labels: list[str]) -> EEPD:
    set_seed(args.seed)
    refuse_missing_folder(args.model_name_or_path)
    name = str(Path(args.model_name_or_path).expanduser())
    settings = Settings(labels, args.max_span_words, binary_head=args.binary_weight > 0)
    try:
        model = EEPD(storage.load_encoder(name), AutoTokenizer.from_pretrained(name), settings)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ErosError(
            f"model {name}: cannot use it ({first_line(error)}). Name an encoder, such as FacebookAI/roberta-base."
        ) from error
    if args.freeze_embeddings:
        model.backbone.get_input_embeddings().requires_grad_(False)
    if config := lora_config(args):
        model.backbone = with_adapter(model.backbone, config)
    return model


def save_extractor(model: EEPD, folder: Path) -> None:
    encoder = model.backbone
    with writing_model(folder) as scratch:
        if isinstance(encoder, PeftModel):
            save_file(get_peft_model_state_dict(encoder, save_embedding_layers=False), scratch / _ADAPTER_FILE)
            encoder = deepcopy(encoder).merge_and_unload()
        storage.save(model, scratch, encoder)


def load_weights(model: EEPD, folder: Path) -> None:
    stored = storage.load(folder)
    try:
        if stored.settings.labels != model.settings.labels:
            raise RuntimeError("its labels are others")
        model.head.load_state_dict(stored.head.state_dict())
        if isinstance(model.backbone, PeftModel):
            set_peft_model_state_dict(model.backbone, load_file(folder / _ADAPTER_FILE))
        else:
            model.backbone.load_state_dict(stored.backbone.state_dict())
    except (OSError, RuntimeError, SafetensorError) as error:
        raise ErosError(
            f"{folder}: it does not fit this run ({first_line(error)}). Give the options of its run_config.yaml."
        ) from error
    model.settings.threshold = stored.settings.threshold
