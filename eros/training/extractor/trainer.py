"""Trains EEPD on α₁·label + α₂·binary + α₃·contrastive."""

from typing import Any

from torch import nn

from eros.training.extractor.batches import EpochSampler
from eros.training.extractor.config import ExtractorConfig
from eros.training.extractor.task import ExtractorTask
from eros.training.inputs import Rows, read_inputs
from eros.training.mixin import Callbacks, ComputeMetrics, RunMixin
from eros_extraction.eepd.losses import binary_loss, class_weights, contrastive_loss, label_loss
from eros_extraction.eepd.model import SentenceBatch
from eros_extraction.errors import ErosError

_SHOWN = ("loss", "loss/label", "eval_precision", "eval_recall", "eval_f1", "eval_threshold")


class ExtractorTrainer(RunMixin):
    """Leaves in `args.output_dir` an extractor that loads as `eepd:DIR`. Raises ErosError for bad input.

    Each validation sets its threshold to the one with the best F1.

    Args:
        train_dataset: Rows with `text` and `entities`. Default: the data that `args` names. The other arguments are as
            for `SFTTrainer`.
    """

    task: ExtractorTask

    def __init__(
        self,
        *,
        args: ExtractorConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        callbacks: Callbacks = None,
        compute_metrics: ComputeMetrics = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        task = ExtractorTask(*read_inputs(args or ExtractorConfig(), None, train_dataset, eval_dataset))
        options = {"data_collator": task.collate} | options
        super().__init__(
            task, "EEPD", _SHOWN, callbacks, compute_metrics, optimizers, optimizer_cls_and_kwargs, **options
        )

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """This micro-batch's share of the step's loss. Its outputs are the terms that are logged, by name."""
        count = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        spans = model(SentenceBatch(inputs["ids"], inputs["tokens"]))
        classes = inputs["classes"].to(spans.places.device)[spans.places.unbind(1)]
        weights = class_weights(self.task.label_counts, self.args.class_weight_power).to(classes.device)
        label = label_loss(spans.label_logits, classes, weights) / count
        binary = binary_loss(spans.entity_logits, classes) / count
        contrastive = contrastive_loss(spans.vectors, classes) / count
        terms = {"loss/label": label, "loss/binary": binary, "loss/contrastive": contrastive}
        self.terms.add(terms)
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

    def _get_train_sampler(self, train_dataset: Any = None) -> EpochSampler:
        args = self.args
        return EpochSampler(self.train_dataset, args.empty_sentence_share, args.per_device_train_batch_size, args.seed)
