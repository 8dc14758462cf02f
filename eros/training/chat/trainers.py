"""TRL's `SFTTrainer` and `DPOTrainer` for a chat model, on eros's labeled references and pairs."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from torch import Tensor, nn
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from eros.data.batches import TargetBatch
from eros.data.preparation import Prepared
from eros.model.lora import has_adapter
from eros.model.spancopy import SpanCopyModel
from eros.training.chat.options import check_options, fitting_batches, trl_arguments
from eros.training.dpo import pairs
from eros.training.dpo.config import DPOConfig
from eros.training.micro_batches import MicroBatchCollator
from eros.training.mixin import RunMixin
from eros.training.rewards import set_up_stage_two
from eros.training.setup import Inputs, Model, Rows, Setup
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import entity_penalty, sft_loss
from eros.training.sft.setup import SHOWN, collate, load_stage_one, mean_loss, row_tokens, set_up_stage_one
from eros_extraction.errors import ErosError

_IGNORED = -100


class ChatSFTTrainer(RunMixin, trl.SFTTrainer):
    """`SFTTrainer` returns this for a chat model, with the same arguments. With `ce_weight` 1, the loss is TRL's."""

    STAGE = "SFT"
    CONFIG = SFTConfig
    SHOWN = SHOWN
    load = staticmethod(load_stage_one)

    def __init__(
        self,
        model: Model | None = None,
        args: SFTConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: Any = None,
        peft_config: Any = None,
        **options: Any,
    ) -> None:
        options |= {"processing_class": processing_class, "peft_config": peft_config}
        super().__init__(model, None, args, train_dataset, eval_dataset, **options)

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        check_options(setup, trl.SFTConfig)
        if setup.args.unlikelihood_weight:
            raise ErosError("unlikelihood_weight cannot be used with a chat model: TRL keeps no logits. Leave it out.")
        setup = set_up_stage_one(setup, inputs)
        arguments = trl_arguments(setup, trl.SFTConfig, dataset_kwargs={"skip_prepare_dataset": True})
        arguments["train_dataset"] = Dataset.from_dict({"row": range(len(setup.train))})
        return replace(setup, for_trl=arguments | {"data_collator": MicroBatchCollator(self._collate, self._tokens)})

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        targets = inputs["targets"].to(self.setup.args.device)
        tokens, rows = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        inputs = {name: value for name, value in inputs.items() if name not in ("targets", "counts", "rows")}
        outputs = []
        # TRL hands back only the loss, and the penalty needs each token's log-probability.
        with model.register_forward_hook(lambda _, __, output: outputs.append(output)):
            ce = super().compute_loss(model, inputs, num_items_in_batch=tokens * self.accelerator.num_processes)
        labeled = outputs[0].log_probs[outputs[0].label_mask.bool()]
        log_probs = labeled.new_zeros(targets.trained.shape).masked_scatter(targets.trained, labeled)
        terms = {"loss/ce": ce, "loss/tp": self._penalty(log_probs, targets, tokens, rows)}
        self.run.terms.add(terms)
        loss = sft_loss(ce, terms["loss/tp"], None, self.setup.args.ce_weight, 0)
        return (loss, terms) if return_outputs else loss

    def validation_loss(self, model: SpanCopyModel, rows: Sequence[Prepared]) -> float:
        """TRL's `compute_loss` makes every rank wait for the others, so validation scores the tokens itself."""

        def loss(batch: Sequence[Prepared], counts: Tensor) -> Tensor:
            inputs = collate(batch)
            targets = inputs["targets"].to(model.device)
            tokens, count, _ = counts.tolist()
            log_probs = model(inputs["sources"].to(model.device), targets.actions).log_probs
            ce = -(log_probs * targets.trained).sum() / tokens
            return sft_loss(ce, self._penalty(log_probs, targets, tokens, count), None, self.setup.args.ce_weight, 0)

        return mean_loss(self.setup.args, rows, loss)

    def _penalty(self, log_probs: Tensor, targets: TargetBatch, tokens: Any, rows: Any) -> Tensor:
        reduction = self.setup.args.tp_reduction
        penalties = entity_penalty(log_probs, targets.place_starts, targets.place_ends, reduction)
        return penalties.sum() / (tokens if reduction == "token" else rows)

    def _collate(self, numbered: Sequence[dict[str, int]]) -> dict[str, Tensor | TargetBatch]:
        rows = [self.setup.train[item["row"]] for item in numbered]
        targets = TargetBatch.of([row.target for row in rows])
        examples = []
        for row, labels in zip(rows, targets.actions.masked_fill(~targets.trained, _IGNORED).tolist(), strict=True):
            request = row.source.ids.tolist() + self.setup.model.opening
            reply = row.target.actions
            examples.append({"input_ids": request + reply, "labels": [_IGNORED] * len(request) + labels[: len(reply)]})
        pad_id = self.processing_class.pad_token_id
        collator = DataCollatorForLanguageModeling(pad_id, pad_to_multiple_of=self.args.pad_to_multiple_of)
        return collator(examples) | {"targets": targets, "counts": torch.tensor([targets.trained.sum(), len(rows)])}

    def _tokens(self, numbered: dict[str, int]) -> int:
        return row_tokens(self.setup, self.setup.train[numbered["row"]])


class ChatDPOTrainer(RunMixin, trl.DPOTrainer):
    """`DPOTrainer` returns this for a chat model, with the same arguments."""

    STAGE = "DPO"
    CONFIG = DPOConfig
    SHOWN = pairs.SHOWN
    load = staticmethod(pairs.load_for_dpo)

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        check_options(setup, trl.DPOConfig)
        setup = set_up_stage_two(setup, inputs, on_demand=False)
        self.pairs = pairs.Pairs(setup)
        loss = {name: getattr(setup.args, name) for name in ("beta", "loss_type", "loss_weights")}
        sizes = fitting_batches(setup, setup.args.per_device_train_batch_size, summaries=2)
        arguments = trl_arguments(setup, trl.DPOConfig, max_length=None, **loss, **sizes)
        arguments["ref_model"] = None if has_adapter(setup.model) else deepcopy(setup.model.backbone.pretrained)
        # TRL wants a row now. The pairs come with `train`, which knows whether a checkpoint has them.
        arguments["train_dataset"] = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
        return replace(setup, for_trl=arguments)

    def _build(self, *arguments: Any) -> None:
        super()._build(*arguments)
        if has_adapter(self.setup.model):
            self.model.delete_adapter("ref")  # This is TRL's copy of the adapter. Ours begins as no change.

    def start_stage(self, checkpoint: Path | None) -> None:
        with self.gatherer.gathered() as model:
            found = self.pairs.for_run(model, self.state, checkpoint)
        self.run.lead_time = self.pairs.seconds
        prompts = [self.setup.train[pair.row].source.ids.tolist() + self.setup.model.opening for pair in found]
        replies = {"chosen_ids": [pair.chosen for pair in found], "rejected_ids": [pair.rejected for pair in found]}
        self.train_dataset = Dataset.from_dict({"prompt_ids": prompts, **replies})

    def save_stage(self, folder: Path) -> None:
        self.pairs.save(folder)
