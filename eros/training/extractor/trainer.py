"""Trains EEPD on α₁·label + α₂·binary + α₃·contrastive, and picks its threshold at each validation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from eros import distributed
from eros.evaluation.spans import best_threshold, keys, span_scores
from eros.extraction.eepd.losses import binary_loss, contrastive_loss, label_loss
from eros.extraction.eepd.model import SentenceBatch
from eros.extraction.eepd.tagger import find
from eros.extraction.errors import ErosError
from eros.terminal import in_batches
from eros.training.extractor.batches import EpochSampler, collate, label_sentences
from eros.training.extractor.config import ExtractorConfig
from eros.training.extractor.run import ExtractorRun
from eros.training.inputs import Rows
from eros.training.supervised import SupervisedTrainer

_LOWEST_THRESHOLD = 0.02
_SHOWN = ("loss", "loss/label", "eval_precision", "eval_recall", "eval_f1", "eval_threshold")


class ExtractorTrainer(SupervisedTrainer):
    """Leaves in `args.output_dir` an extractor that loads as `eepd:DIR`.

    A data set is a `datasets.Dataset` or a list of dicts, with `text` and `entities`. What is not passed is read from
    `args`. Raises ErosError for bad input.
    """

    _run: ExtractorRun

    def __init__(
        self,
        *,
        args: ExtractorConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
    ) -> None:
        run = ExtractorRun(args or ExtractorConfig(), (train_dataset, eval_dataset))
        collator = partial(collate, max_span_words=run.args.max_span_words)
        items, args = label_sentences(run.model, run.train_texts), run.args
        self._sampler = EpochSampler(items, args.empty_sentence_share, args.per_device_train_batch_size, args.seed)
        super().__init__(run, collator, items, run.validation_texts, run.callbacks(_SHOWN))

    def evaluate(self, ignore_keys: Any = None) -> dict[str, float]:
        """Set the threshold to the one with the best F1 on the validation data, and give the scores there."""
        model, texts = self._run.model, self._run.validation_texts
        if not texts:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        with (
            self._engine.whole(),
            distributed.synchronized_errors(),
            self._run.signals.abandonable(),
            self._engine.autocast(),
        ):
            batches = in_batches([texts[at].text for at in distributed.shard(len(texts))], 512, "Validating")
            mine = [spans for batch in batches for spans in find(model, batch, _LOWEST_THRESHOLD)]
        found = [spans for part in distributed.gather_object(mine) for spans in part]
        confidences = dict(zip(keys(found), (span.confidence for spans in found for span in spans), strict=True))
        threshold = model.settings.threshold = max(_LOWEST_THRESHOLD, best_threshold(texts, confidences) or 0.5)
        scores = span_scores(texts, [[span for span in spans if span.confidence >= threshold] for spans in found])
        by_label = {f"f1/{label}": row["f1"] for label, row in scores.pop("labels").items()}
        return self._report({**scores, "threshold": threshold, **by_label}, "eval")

    def _counts(self, batches: Sequence[dict[str, Any]]) -> int:
        return sum(len(batch["ids"]) for batch in batches)

    def _loss(self, model: nn.Module, batch: dict[str, Any], counts: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Each term is summed over a sentence's spans and averaged over the sentences."""
        args, spans = self.args, model(SentenceBatch(batch["ids"], batch["tokens"]))
        classes = batch["classes"].to(spans.places.device)[spans.places.unbind(1)]
        terms = {
            "loss/label": label_loss(spans.label_logits, classes) / counts,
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
