"""Stage one for a chat model: TRL's `SFTTrainer`, on λ·CE + (1 − λ)·TP over the summary's tokens."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import trl
from datasets import Dataset
from torch import Tensor, nn
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from eros import distributed
from eros.data.batches import TargetBatch
from eros.evaluation.metrics import Scores
from eros.training.chat.trainer import ChatTrainer
from eros.training.sft.losses import entity_penalty, sft_loss
from eros.training.sft.trainer import SFTTrainer
from eros_extraction.errors import ErosError

_IGNORED = -100


class PenaltySFTTrainer(trl.SFTTrainer):
    """With `ce_weight` 1 its loss is TRL's own."""

    def __init__(self, ce_weight: float, tp_reduction: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.ce_weight, self.tp_reduction, self.terms = ce_weight, tp_reduction, Counter[str]()

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        inputs, outputs = dict(inputs), []
        starts, ends, written = (inputs.pop(name) for name in ("place_starts", "place_ends", "written"))
        with model.register_forward_hook(lambda _, __, output: outputs.append(output)):
            ce = super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        labeled = outputs[0].log_probs[outputs[0].label_mask.bool()]
        log_probs = labeled.new_zeros(written.shape).masked_scatter(written, labeled)
        penalties = entity_penalty(log_probs, starts, ends, self.tp_reduction)
        if self.tp_reduction == "token":  # The count is of all ranks, whose gradients are then averaged.
            tp = penalties.sum() * self.accelerator.num_processes / num_items_in_batch
        else:
            tp = penalties.mean() / self.args.gradient_accumulation_steps
        self.terms.update({"loss/ce": ce.detach(), "loss/tp": tp.detach()})
        return sft_loss(ce, tp, None, self.ce_weight, 0)


class ChatSFT(ChatTrainer, SFTTrainer):
    _trl_name = "SFT"

    def _adapt_to_family(self) -> None:
        super()._adapt_to_family()
        if not self.args.is_set("copy_head"):
            self.args.copy_head = "none"
        if self.args.is_set("unlikelihood_weight") and self.args.unlikelihood_weight:
            raise ErosError("unlikelihood_weight cannot be used with a chat model: TRL keeps no logits. Leave it out.")
        self.args.unlikelihood_weight = 0.0

    def _trl_trainer(self, config: Callable[..., Any]) -> PenaltySFTTrainer:
        return PenaltySFTTrainer(
            self.args.ce_weight,
            self.args.tp_reduction,
            model=self.model.backbone.pretrained,
            args=config(dataset_kwargs={"skip_prepare_dataset": True}),
            data_collator=self._batch,
            train_dataset=Dataset.from_dict({"row": range(len(self.train_dataset))}),
            processing_class=self.processing_class,
        )

    def _batch(self, numbered: Sequence[dict[str, int]]) -> dict[str, Tensor]:
        rows, examples = [self.train_dataset[item["row"]] for item in numbered], []
        multiple, targets = self._trl.args.pad_to_multiple_of, TargetBatch.of([row.target for row in rows])
        for row, labels in zip(rows, targets.actions.masked_fill(~targets.trained, _IGNORED).tolist(), strict=True):
            request, reply = row.source.ids.tolist() + self.model.opening, row.target.actions
            examples.append({"input_ids": request + reply, "labels": [_IGNORED] * len(request) + labels[: len(reply)]})
        batch = DataCollatorForLanguageModeling(self.processing_class.pad_token_id, pad_to_multiple_of=multiple)(
            examples
        )
        places = {"place_starts": targets.place_starts, "place_ends": targets.place_ends}
        return batch | places | {"written": targets.trained}

    def _step_logs(self, logs: Scores) -> Scores:
        shares = distributed.gather_object({name: float(term) for name, term in self._trl.terms.items()})
        self._trl.terms.clear()
        return logs | {name: sum(share[name] for share in shares) / len(shares) for name in shares[0]}
