"""The extractor's side of a run: its data, its model and its folder."""

import hashlib
from copy import deepcopy
from pathlib import Path

from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, set_seed

from eros.data.labeled import labeled_texts
from eros.extraction.eepd import storage
from eros.extraction.eepd.model import EEPD, Settings
from eros.extraction.errors import ErosError, first_line
from eros.model.loading import refuse_missing_folder
from eros.model.lora import with_adapter
from eros.model.saving import writing_model
from eros.terminal import log
from eros.training.extractor.config import ExtractorConfig
from eros.training.inputs import Rows, lora_config
from eros.training.records import Card
from eros.training.run import Run

_ADAPTER_FILE = "model_adapter.safetensors"
"""The encoder is saved with LoRA merged. This keeps the adapter too, for a run to resume from."""


class ExtractorRun(Run):
    args: ExtractorConfig
    model: EEPD

    def __init__(self, args: ExtractorConfig, datasets: tuple[Rows | None, Rows | None]) -> None:
        super().__init__("EEPD", args, None, datasets)
        self.train_texts, self.validation_texts = (
            labeled_texts(table, args.columns, args.skip_blank_rows) if table else [] for table in self.tables
        )
        train, validation = (
            [(t.text, t.entities) for t in texts] for texts in (self.train_texts, self.validation_texts)
        )
        self.fingerprints = _fingerprint(train), _fingerprint(validation)
        labels = sorted({entity.label for text in self.train_texts for entity in text.entities})
        if not labels:
            raise ErosError(f"{self.tables[0].source}: no row has an entity. Label some.")
        if not self.validation_texts:
            log.warning("without validation_file the threshold stays at 0.5, which usually finds too few entities.")
        self.check_best_metric(["f1", "precision", "recall"])
        set_seed(args.seed)
        self.model = _new_model(args, Settings(labels, args.max_span_words, binary_head=args.binary_weight > 0))
        if args.freeze_embeddings:
            self.model.backbone.get_input_embeddings().requires_grad_(False)
        if config := lora_config(args):
            self.model.backbone = with_adapter(self.model.backbone, config)

    def write_model(self, folder: Path) -> None:
        encoder = self.model.backbone
        with writing_model(folder) as scratch:
            if isinstance(encoder, PeftModel):
                save_file(get_peft_model_state_dict(encoder, save_embedding_layers=False), scratch / _ADAPTER_FILE)
                encoder = deepcopy(encoder).merge_and_unload()
            storage.save(self.model, scratch, encoder)

    def load_weights(self, folder: Path) -> None:
        model, stored = self.model, storage.load(folder)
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

    def card(self) -> Card:
        settings = self.model.settings
        return Card(
            title="An EEPD entity extractor",
            task="token-classification",
            usage="```bash\neros extract policy.txt --extractor eepd:path/to/this/folder\n```",
            facts={"Labels": len(settings.labels), "Longest span in words": settings.max_span_words},
            caveat="The validation scores are at the threshold that was picked on the same data.",
        )


def _fingerprint(rows: object) -> str:
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


def _new_model(args: ExtractorConfig, settings: Settings) -> EEPD:
    refuse_missing_folder(args.model_name_or_path)
    name = str(Path(args.model_name_or_path).expanduser())
    try:
        return EEPD(storage.load_encoder(name), AutoTokenizer.from_pretrained(name), settings)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ErosError(
            f"model {name}: cannot use it ({first_line(error)}). Name an encoder, such as FacebookAI/roberta-base."
        ) from error
