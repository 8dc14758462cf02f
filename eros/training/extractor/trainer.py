"""Trains EEPD on α₁·label + α₂·binary + α₃·contrastive, and picks its threshold at each validation."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.labeled import Labeled, labeled_texts
from eros.data.tables import Table, table_of
from eros.evaluation.metrics import Scores
from eros.evaluation.spans import best_threshold, keys, span_scores
from eros.terminal import in_batches, log
from eros.training.base import ComputeMetrics
from eros.training.extractor import storage
from eros.training.extractor.batches import EpochSampler, collate, label_sentences
from eros.training.extractor.config import ExtractorConfig
from eros.training.inputs import Rows
from eros.training.records import Card
from eros.training.supervised import SupervisedTrainer
from eros_extraction.eepd.losses import binary_loss, class_weights, contrastive_loss, label_loss
from eros_extraction.eepd.model import EEPD, SentenceBatch
from eros_extraction.eepd.tagger import find
from eros_extraction.entity import Entity, trimmed
from eros_extraction.errors import ErosError

_LOWEST_THRESHOLD = 0.02
_SHOWN = ("loss", "loss/label", "eval_precision", "eval_recall", "eval_f1", "eval_threshold")


class ExtractorTrainer(SupervisedTrainer):
    """Leaves in `args.output_dir` an extractor that loads as `eepd:DIR`.

    A data set is a `datasets.Dataset` or a list of dicts, with `text` and `entities`. What is not passed is read from
    `args`. Raises ErosError for bad input.
    """

    args: ExtractorConfig
    model: EEPD
    _stage, _shown = "EEPD", _SHOWN

    def __init__(
        self,
        *,
        args: ExtractorConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        compute_metrics: ComputeMetrics | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **unknown: Any,
    ) -> None:
        self._read_inputs(args or ExtractorConfig(), None, (train_dataset, eval_dataset), unknown)
        args, train, validation = self.args, self._texts(self._train_table), self._texts(self._eval_table)
        self._fingerprints = _fingerprint(train), _fingerprint(validation)
        counts = Counter(entity.label for text in train for entity in text.entities)
        if not (labels := sorted(counts)):
            raise ErosError(f"{self._train_table.source}: no row has an entity. Label some.")
        if not validation:
            log.warning("without validation_file the threshold stays at 0.5, which usually finds too few entities.")
        if compute_metrics is None:
            self._check_best_metric(["f1", "precision", "recall"])
        self.model = storage.new_extractor(args, labels)
        sizes = torch.tensor([float(counts[label]) for label in labels])
        self._class_weights = class_weights(sizes, args.class_weight_power).to(args.device)
        sentences = label_sentences(self.model, train)
        self._sampler = EpochSampler(sentences, args.empty_sentence_share, args.per_device_train_batch_size, args.seed)
        self._place_model(self.model, self.model.backbone)
        super().__init__(
            callbacks,
            optimizer_cls_and_kwargs,
            data_collator=partial(collate, max_span_words=args.max_span_words),
            train_dataset=sentences,
            eval_dataset=validation or None,
            compute_metrics=compute_metrics,
            optimizers=optimizers,
        )

    def evaluate(
        self, ignore_keys: Any = None, *, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """On the validation data, it first sets the threshold to the one with the best F1. On `eval_dataset`, not."""
        if not all(isinstance(key, str) for key in ignore_keys or ()):
            raise ErosError("ExtractorTrainer.evaluate takes rows by name: evaluate(eval_dataset=rows).")
        texts = self.eval_dataset if eval_dataset is None else self._texts(table_of(eval_dataset, "eval_dataset"))
        if not texts:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        return self._report(self._tag_and_score(texts, tune=eval_dataset is None)[1], metric_key_prefix)

    def predict(self, test_dataset: Rows, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """For each labeled row, a list of the `Entity`s found and one of those labeled; and the scores."""
        texts = self._texts(table_of(test_dataset, "test_dataset"))
        found, scores = self._tag_and_score(texts, tune=False)
        labels = [text.entities for text in texts]
        return PredictionOutput(found, labels, self._report(scores, metric_key_prefix, "on_predict"))

    def _tag_and_score(self, texts: Sequence[Labeled], tune: bool) -> tuple[list[list[Entity]], Scores]:
        settings, engine, mine = self.model.settings, self._engine, []
        with engine.gathered_parameters(), distributed.synchronized_errors(), self._signals.abandonable():
            for batch in in_batches([texts[at].text for at in distributed.shard(len(texts))], 512, "Validating"):
                with engine.autocast():
                    mine += find(self.model, batch, min(_LOWEST_THRESHOLD, settings.threshold))
                self._notify("on_prediction_step")
        found = [spans for part in distributed.gather_object(mine) for spans in part]
        if tune:
            confidences = dict(zip(keys(found), (span.confidence for spans in found for span in spans), strict=True))
            settings.threshold = max(_LOWEST_THRESHOLD, best_threshold(texts, confidences) or 0.5)
        entities = [
            [trimmed(text.text, *span[:3]) for span in spans if span.confidence >= settings.threshold]
            for text, spans in zip(texts, found, strict=True)
        ]
        scores = span_scores(texts, entities)
        by_label = {f"f1/{label}": row["f1"] for label, row in scores.pop("labels").items()}
        own = self._user_metrics(entities, [text.entities for text in texts]) if self.compute_metrics else {}
        return entities, {**scores, "threshold": settings.threshold, **by_label, **own}

    def _texts(self, table: Table | None) -> list[Labeled]:
        return labeled_texts(table, self.args.columns, self.args.skip_blank_rows) if table else []

    def _counts(self, batches: Sequence[dict[str, Any]]) -> int:
        return sum(len(batch["ids"]) for batch in batches)

    def _loss(self, model: nn.Module, inputs: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """Each term is summed over a sentence's spans and averaged over the sentences."""
        counts = counts or self._counts([inputs])
        args, spans = self.args, model(SentenceBatch(inputs["ids"], inputs["tokens"]))
        classes = inputs["classes"].to(spans.places.device)[spans.places.unbind(1)]
        terms = {
            "loss/label": label_loss(spans.label_logits, classes, self._class_weights) / counts,
            "loss/binary": binary_loss(spans.entity_logits, classes) / counts,
            "loss/contrastive": contrastive_loss(spans.vectors, classes) / counts,
        }
        label, binary, contrastive = terms.values()
        alpha_2, alpha_3 = args.binary_weight, args.contrastive_weight
        return (1 - alpha_2 - alpha_3) * label + alpha_2 * binary + alpha_3 * contrastive, terms

    @property
    def _epoch_rows(self) -> int:
        return len(self._sampler)

    def _epoch_order(self, epoch: int) -> list[int]:
        return self._sampler.order(epoch)

    def _write_model(self, folder: Path) -> None:
        storage.save_extractor(self.model, folder)

    def _load_weights(self, folder: Path) -> None:
        storage.load_weights(self.model, folder)

    def _card(self) -> Card:
        settings = self.model.settings
        return Card(
            title="An EEPD entity extractor",
            task="token-classification",
            usage="```bash\neros extract policy.txt --extractor eepd:path/to/this/folder\n```",
            facts={"Labels": len(settings.labels), "Longest span in words": settings.max_span_words},
            caveat="The validation scores are at the threshold that was picked on the same data.",
        )


def _fingerprint(texts: Sequence[Labeled]) -> str:
    return hashlib.sha256(repr([(text.text, text.entities) for text in texts]).encode()).hexdigest()[:16]
