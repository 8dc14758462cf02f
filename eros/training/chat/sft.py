"""Stage one for a chat model: TRL's `SFTTrainer`, on λ·CE + (1 − λ)·TP over the summary's tokens."""

from collections.abc import Sequence
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from eros.data.batches import TargetBatch
from eros.training.chat.options import check_options, trl_arguments
from eros.training.inputs import Rows, read_inputs
from eros.training.micro_batches import Splittable
from eros.training.mixin import RunMixin
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import entity_penalty, sft_loss
from eros.training.sft.task import SHOWN, SFTTask
from eros.training.start import Model
from eros_extraction.errors import ErosError

_IGNORED = -100


class ChatSFTTrainer(RunMixin, trl.SFTTrainer):
    """What `SFTTrainer` gives for a chat model, with the same arguments. With `ce_weight` 1, its loss is TRL's own."""

    task: SFTTask

    def __init__(
        self,
        model: Model | None = None,
        args: SFTConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: LoraConfig | None = None,
        **options: Any,
    ) -> None:
        args, train_table, eval_table = read_inputs(args or SFTConfig(), model, train_dataset, eval_dataset)
        check_options(args, model, trl.SFTConfig, options)
        if not args.is_set("copy_head"):
            args.copy_head = "none"
        if args.is_set("unlikelihood_weight") and args.unlikelihood_weight:
            raise ErosError("unlikelihood_weight cannot be used with a chat model: TRL keeps no logits. Leave it out.")
        args.unlikelihood_weight = 0.0
        task = SFTTask(args, model, train_table, eval_table, processing_class, peft_config)
        super().__init__(
            task,
            "SFT",
            SHOWN,
            **trl_arguments(task, trl.SFTConfig, dataset_kwargs={"skip_prepare_dataset": True}),
            data_collator=Splittable(self._collate, self._tokens),
            train_dataset=Dataset.from_dict({"row": range(len(task.train_dataset))}),
            **options,
        )

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        config = self.run_config
        targets = inputs["targets"].to(self.args.device)
        tokens, rows = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        inputs = {name: value for name, value in inputs.items() if name not in ("targets", "counts", "whole")}
        outputs = []
        # TRL hands back only the loss, and the penalty needs each token's log-probability.
        with model.register_forward_hook(lambda _, __, output: outputs.append(output)):
            ce = super().compute_loss(model, inputs, num_items_in_batch=tokens * self.accelerator.num_processes)
        labeled = outputs[0].log_probs[outputs[0].label_mask.bool()]
        log_probs = labeled.new_zeros(targets.trained.shape).masked_scatter(targets.trained, labeled)
        penalties = entity_penalty(log_probs, targets.place_starts, targets.place_ends, config.tp_reduction)
        tp = penalties.sum() / (tokens if config.tp_reduction == "token" else rows)
        terms = {"loss/ce": ce, "loss/tp": tp}
        self.terms.add(terms)
        loss = sft_loss(ce, tp, None, config.ce_weight, 0)
        return (loss, terms) if return_outputs else loss

    def _collate(self, numbered: Sequence[dict[str, int]]) -> dict[str, Tensor | TargetBatch]:
        rows = [self.task.train_dataset[item["row"]] for item in numbered]
        targets = TargetBatch.of([row.target for row in rows])
        examples = []
        for row, labels in zip(rows, targets.actions.masked_fill(~targets.trained, _IGNORED).tolist(), strict=True):
            request = row.source.ids.tolist() + self.task.model.opening
            reply = row.target.actions
            examples.append({"input_ids": request + reply, "labels": [_IGNORED] * len(request) + labels[: len(reply)]})
        pad_id = self.processing_class.pad_token_id
        collator = DataCollatorForLanguageModeling(pad_id, pad_to_multiple_of=self.args.pad_to_multiple_of)
        return collator(examples) | {"targets": targets, "counts": torch.tensor([targets.trained.sum(), len(rows)])}

    def _tokens(self, numbered: dict[str, int]) -> int:
        return self.task.tokens(self.task.train_dataset[numbered["row"]])
