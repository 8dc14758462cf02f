"""Trains EEPD on α₁·label + α₂·binary + α₃·contrastive."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoTokenizer, set_seed
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.labeled import Labeled, labeled_texts
from eros.data.span_batches import EpochSampler, collate, label_sentences
from eros.data.tables import Table, table_of
from eros.evaluation.spans import best_threshold, keys, span_scores
from eros.limits import refuse_arguments
from eros.model.lineage import TrainingData, fingerprint
from eros.model.loader import refuse_missing_folder
from eros.model.lora import merged_for_saving, restore_merged, with_adapter
from eros.model.writer import writing_model
from eros.terminal import in_batches, log
from eros.training.extractor.config import ExtractorConfig
from eros.training.mixin import RunMixin, init_without_model
from eros.training.setup import Inputs, Rows, Setup, lora_config
from eros_extraction.eepd import storage
from eros_extraction.eepd.losses import binary_loss, class_weights, contrastive_loss, label_loss
from eros_extraction.eepd.model import EEPD, EEPDSettings, SentenceBatch
from eros_extraction.eepd.tagger import find
from eros_extraction.entity import trimmed
from eros_extraction.errors import ErosError, as_eros_error

_LOWEST_THRESHOLD = 0.02


class ExtractorTrainer(RunMixin):
    """Leaves in `args.output_dir` an extractor that loads as `eepd:DIR`. Raises ErosError for bad input.

    Each validation sets its threshold to the one with the best F1.

    Args:
        train_dataset: Rows with `text` and `entities`. Default: the data that `args` names. The other arguments are as
            for `SFTTrainer`.
    """

    STAGE = "EEPD"
    CONFIG = ExtractorConfig
    TAKES = ("data_collator",)
    SHOWN = ("loss", "loss/label", "eval_precision", "eval_recall", "eval_f1", "eval_threshold")

    __init__ = init_without_model

    @staticmethod
    def load(args: ExtractorConfig, inputs: Inputs, table: Table, held_out: Table | None) -> Setup:
        train = labeled_texts(table, args.columns, args.skip_blank_rows)
        labels = sorted({entity.label for text in train for entity in text.entities})
        if not labels:
            raise ErosError(f"{table.source}: no row has an entity. Label some.")
        data = TrainingData.of_run(table.source, (text.text for text in train), args.model_name_or_path)
        validation = []
        if held_out:
            texts = labeled_texts(held_out, args.columns, args.skip_blank_rows)
            validation = list(compress(texts, data.are_unseen((text.text for text in texts), held_out.source)))
        if not validation:
            log.warning("without validation rows the threshold stays at 0.5, which usually finds too few entities.")
        fingerprints = _fingerprint(train), _fingerprint(validation)
        return Setup(args, _starting_model(args, labels), None, data, fingerprints, train, validation or None)

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        counts = Counter(entity.label for text in setup.examples for entity in text.entities)
        ordered = torch.tensor([float(counts[label]) for label in setup.model.settings.labels])
        self.class_weights = class_weights(ordered, setup.args.class_weight_power)
        sentences = label_sentences(setup.model, setup.examples)
        collator = inputs.data_collator or partial(collate, max_span_words=setup.args.max_span_words)
        return replace(setup, train=sentences, collator=collator, metric_names=["f1", "precision", "recall"])

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return this micro-batch's share of the step's loss. Its outputs are the logged terms, by name."""
        count = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        spans = model(SentenceBatch(inputs["ids"], inputs["tokens"]))
        classes = inputs["classes"].to(spans.places.device)[spans.places.unbind(1)]
        label = label_loss(spans.label_logits, classes, self.class_weights.to(classes.device)) / count
        binary = binary_loss(spans.entity_logits, classes) / count
        contrastive = contrastive_loss(spans.vectors, classes) / count
        terms = {"loss/label": label, "loss/binary": binary, "loss/contrastive": contrastive}
        self.run.terms.add(terms)
        alpha_2 = self.args.binary_weight
        alpha_3 = self.args.contrastive_weight
        loss = (1 - alpha_2 - alpha_3) * label + alpha_2 * binary + alpha_3 * contrastive
        return (loss, terms) if return_outputs else loss

    def evaluate(  # type: ignore[override]
        self, ignore_keys: Any = None, *, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        if not all(isinstance(key, str) for key in ignore_keys or ()):
            raise ErosError("ExtractorTrainer.evaluate takes rows by name: evaluate(eval_dataset=rows).")
        return super().evaluate(eval_dataset, metric_key_prefix=metric_key_prefix)

    def validate(self, model: EEPD, rows: Rows | None, **options: Any) -> PredictionOutput:
        refuse_arguments("an extractor's validation", options)
        texts = self.eval_dataset
        if rows is not None:
            texts = labeled_texts(table_of(rows, "the given rows"), self.args.columns, self.args.skip_blank_rows)
        settings = model.settings
        own = []
        with distributed.rank_local():
            for batch in in_batches([texts[at].text for at in distributed.shard(len(texts))], 512, "Validating"):
                with self.args.autocast():
                    own += find(model, batch, min(_LOWEST_THRESHOLD, settings.threshold))
                self.notify("on_prediction_step")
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

    def write_model(self, model: EEPD, folder: Path) -> None:
        with writing_model(folder) as scratch:
            storage.save(model, scratch, merged_for_saving(model.backbone, scratch))

    @staticmethod
    def read_weights(model: Any, folder: Path) -> None:
        stored = storage.load(folder)
        if replace(stored.settings, threshold=model.settings.threshold) != model.settings:
            raise ErosError(f"{folder}: its labels or options do not fit this run. Give those of its run_config.yaml.")
        model.head.load_state_dict(stored.head.state_dict())
        restore_merged(model.backbone, stored.backbone, folder)
        model.settings.threshold = stored.settings.threshold

    def _get_train_sampler(self, train_dataset: Any = None) -> EpochSampler:
        args = self.args
        return EpochSampler(self.train_dataset, args.empty_sentence_share, args.per_device_train_batch_size, args.seed)


def _starting_model(args: ExtractorConfig, labels: list[str]) -> EEPD:
    set_seed(args.seed)
    refuse_missing_folder(args.model_name_or_path)
    name = os.path.expanduser(args.model_name_or_path)
    settings = EEPDSettings(labels, args.max_span_words, binary_head=args.binary_weight > 0)
    advice = "Name an encoder, such as FacebookAI/roberta-base."
    with as_eros_error(f"model {name}: cannot use it", advice, OSError, ValueError, RuntimeError, SafetensorError):
        model = EEPD(storage.load_encoder(name), AutoTokenizer.from_pretrained(name), settings)
    if args.freeze_embeddings:
        model.backbone.get_input_embeddings().requires_grad_(False)
    if config := lora_config(args):
        model.backbone = with_adapter(model.backbone, config)
    return model


def _fingerprint(texts: Sequence[Labeled]) -> str:
    return fingerprint([(text.text, text.entities) for text in texts])
