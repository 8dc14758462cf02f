"""Fine-tunes an entailment model on claims."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from eros.training.checker.config import CheckerConfig
from eros.training.checker.losses import label_loss, pair_loss
from eros.training.checker.task import CheckerTask
from eros.training.inputs import Rows, read_inputs
from eros.training.micro_batches import Splittable
from eros.training.mixin import Callbacks, ComputeMetrics, RunMixin

_SHOWN = ("loss", "loss/pair", "eval_balanced_accuracy", "eval_auc", "eval_threshold")


class CheckerTrainer(RunMixin):
    """Leaves in `args.output_dir` a checker that loads as `--checker DIR`. Raises ErosError for bad input.

    Each validation calibrates its scores, and gives those of `eros check --score`.

    Args:
        train_dataset: Rows with `document`, `prediction` and `faithful`, and perhaps `pair` or `correction`; or
            documents alone. Default: the data that `args` names. The other arguments are as for `SFTTrainer`.
    """

    task: CheckerTask

    def __init__(
        self,
        *,
        args: CheckerConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        callbacks: Callbacks = None,
        compute_metrics: ComputeMetrics = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        task = CheckerTask(*read_inputs(args or CheckerConfig(), None, train_dataset, eval_dataset))
        options["data_collator"] = Splittable(options.get("data_collator") or task.collate, task.tokens)
        super().__init__(
            task, "Checker", _SHOWN, callbacks, compute_metrics, optimizers, optimizer_cls_and_kwargs, **options
        )

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """This micro-batch's share of the step's loss. Its outputs are the terms that are logged, by name."""
        count = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        parts = model(inputs["inputs"]).split(inputs["sizes"])
        groups = list(zip(parts[::2], parts[1::2], strict=True))
        terms = {
            "loss/label": torch.stack([label_loss(*group) for group in groups]).sum() / count,
            "loss/pair": torch.stack([pair_loss(*group) for group in groups]).sum() / count,
        }
        self.terms.add(terms)
        loss = terms["loss/label"] + self.args.pair_weight * terms["loss/pair"]
        return (loss, terms) if return_outputs else loss

    def start_stage(self, checkpoint: Path | None) -> None:
        if checkpoint and self.task.keep_model_of(checkpoint):
            self.train_dataset = self.task.train_dataset
