"""An extractor in training: building it, and saving and loading it with its adapter."""

from pathlib import Path

from safetensors import SafetensorError
from transformers import AutoTokenizer, set_seed

from eros.model.loader import refuse_missing_folder
from eros.model.lora import merged_for_saving, restore_merged, with_adapter
from eros.model.writer import writing_model
from eros.training.extractor.config import ExtractorConfig
from eros.training.inputs import lora_config
from eros_extraction.eepd import storage
from eros_extraction.eepd.model import EEPD, Settings
from eros_extraction.errors import ErosError, first_line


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
    with writing_model(folder) as scratch:
        storage.save(model, scratch, merged_for_saving(model.backbone, scratch))


def load_weights(model: EEPD, folder: Path) -> None:
    stored = storage.load(folder)
    if (stored.settings.labels, stored.settings.max_span_words) != (
        model.settings.labels,
        model.settings.max_span_words,
    ):
        raise ErosError(
            f"{folder}: its labels or max_span_words do not fit this run. Give those of its run_config.yaml."
        )
    model.head.load_state_dict(stored.head.state_dict())
    restore_merged(model.backbone, stored.backbone, folder)
    model.settings.threshold = stored.settings.threshold
