"""The extractor's task: labeled sentences to train on, and a threshold at each validation."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoTokenizer, set_seed
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.labeled import Labeled, labeled_texts
from eros.data.tables import Table, table_of
from eros.evaluation.spans import best_threshold, keys, span_scores
from eros.model.lineage import TrainingData
from eros.model.loader import refuse_missing_folder
from eros.model.lora import merged_for_saving, restore_merged, with_adapter
from eros.model.writer import writing_model
from eros.terminal import in_batches, log
from eros.training.dry_run import Forecast
from eros.training.extractor.batches import collate, label_sentences
from eros.training.extractor.config import ExtractorConfig
from eros.training.inputs import Rows, lora_config, refuse_arguments, skip_validation
from eros.training.precision import autocast
from eros.training.records import Card
from eros.training.task import Task
from eros_extraction.eepd import storage
from eros_extraction.eepd.model import EEPD, EEPDSettings
from eros_extraction.eepd.tagger import find
from eros_extraction.entity import trimmed
from eros_extraction.errors import ErosError, first_line

_LOWEST_THRESHOLD = 0.02


class ExtractorTask(Task):
    metric_names = ("f1", "precision", "recall")

    def __init__(self, args: ExtractorConfig, train_table: Table, eval_table: Table | None) -> None:
        self.args = args
        train = self._texts(train_table)
        self.data = TrainingData.of_run(train_table.source, (text.text for text in train), args.model_name_or_path)
        self.eval_dataset = None
        if eval_table:
            texts = self._texts(eval_table)
            unseen = self.data.are_unseen((text.text for text in texts), eval_table.source)
            self.eval_dataset = list(compress(texts, unseen)) or None
        self.fingerprints = _fingerprint(train), _fingerprint(self.eval_dataset or [])
        counts = Counter(entity.label for text in train for entity in text.entities)
        if not counts:
            raise ErosError(f"{train_table.source}: no row has an entity. Label some.")
        if not self.eval_dataset:
            skip_validation(args)
            log.warning("without validation_file the threshold stays at 0.5, which usually finds too few entities.")
        self.labels = sorted(counts)
        self.label_counts = torch.tensor([float(counts[label]) for label in self.labels])
        self.model = self.new_model(None)
        self.train_dataset = label_sentences(self.model, train)
        self.collate = partial(collate, max_span_words=args.max_span_words)

    def new_model(self, given: Any) -> EEPD:
        args = self.args
        set_seed(args.seed)
        refuse_missing_folder(args.model_name_or_path)
        name = os.path.expanduser(args.model_name_or_path)
        settings = EEPDSettings(self.labels, args.max_span_words, binary_head=args.binary_weight > 0)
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

    def predict(self, trainer: Any, model: EEPD, rows: Rows | None, **options: Any) -> PredictionOutput:
        refuse_arguments("an extractor's validation", options)
        texts = trainer.eval_dataset if rows is None else self._texts(table_of(rows, "the given rows"))
        settings = model.settings
        own = []
        with distributed.alone():
            for batch in in_batches([texts[at].text for at in distributed.shard(len(texts))], 512, "Validating"):
                with autocast(self.args):
                    own += find(model, batch, min(_LOWEST_THRESHOLD, settings.threshold))
                trainer.notify("on_prediction_step")
        found = distributed.gather_list(own)
        if rows is None:
            confidences = dict(zip(keys(found), (span.confidence for spans in found for span in spans), strict=True))
            settings.threshold = max(_LOWEST_THRESHOLD, best_threshold(texts, confidences) or 0.5)
        entities = [
            [trimmed(text.text, *span[:3]) for span in spans if span.confidence >= settings.threshold]
            for text, spans in zip(texts, found, strict=True)
        ]
        scores = span_scores(texts, entities)
        by_label = {f"f1/{label}": row["f1"] for label, row in scores.pop("labels").items()}
        labeled = [text.entities for text in texts]
        return PredictionOutput(entities, labeled, {**scores, "threshold": settings.threshold, **by_label})

    def forecast(self, trainer: Any, model: EEPD, forecast: Forecast) -> Forecast:
        return forecast

    def subfolders(self) -> list[str]:
        return []

    def write_model(self, model: EEPD, folder: Path, is_checkpoint: bool) -> None:
        with writing_model(folder) as scratch:
            storage.save(model, scratch, merged_for_saving(model.backbone, scratch))

    def load_weights(self, model: EEPD, folder: Path) -> None:
        stored = storage.load(folder)
        if any(
            getattr(stored.settings, name) != getattr(model.settings, name) for name in ("labels", "max_span_words")
        ):
            raise ErosError(
                f"{folder}: its labels or max_span_words do not fit this run. Give those of its run_config.yaml."
            )
        model.head.load_state_dict(stored.head.state_dict())
        restore_merged(model.backbone, stored.backbone, folder)
        model.settings.threshold = stored.settings.threshold

    def card(self, is_checkpoint: bool) -> Card:
        settings = self.model.settings
        return Card(
            title="An EEPD entity extractor",
            task="token-classification",
            usage="```bash\neros extract policy.txt --extractor eepd:path/to/this/folder\n```",
            facts={"Labels": len(settings.labels), "Longest span in words": settings.max_span_words},
            caveat="The validation scores are at the threshold that was picked on the same data.",
        )

    def _texts(self, table: Table) -> list[Labeled]:
        return labeled_texts(table, self.args.columns, self.args.skip_blank_rows)


def _fingerprint(texts: Sequence[Labeled]) -> str:
    return hashlib.sha256(repr([(text.text, text.entities) for text in texts]).encode()).hexdigest()[:16]
