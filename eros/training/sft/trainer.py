"""Stage one, for an encoder-decoder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainerCallback

from eros.data.preparation import Prepared
from eros.model.absent_names import AbsentNames
from eros.model.spancopy import SpanCopyModel
from eros.training.defaults import by_family
from eros.training.micro_batches import MicroBatchCollator
from eros.training.mixin import RunMixin
from eros.training.setup import Inputs, Model, Rows, Setup, refuse_chat
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import entity_penalty, relevance_loss, sft_loss, unlikelihood
from eros.training.sft.setup import SHOWN, collate, load_stage_one, mean_loss, row_tokens, set_up_stage_one


class SFTTrainer(RunMixin):
    """Trains on λ·CE + (1 − λ)·(TP + α·UL), validates by generation, and leaves the model in `args.output_dir`.

    For a chat model, this gives a `ChatSFTTrainer`. Raises ErosError for bad input.

    Args:
        model: A Hub name, a folder or a loaded model. Default: `args.model_name_or_path`.
        args: The options.
        train_dataset: A `datasets.Dataset` or a list of dicts. Default: the data that `args` names.
        eval_dataset: Likewise.
        processing_class: The tokenizer. Default: the model's.
        peft_config: A `LoraConfig`, in place of the LoRA options of `args`.
        callbacks: As for `Trainer`.
        compute_metrics: Gets what `predict` returns. Its numbers are logged, and can pick the best checkpoint.
        optimizers: As for `Trainer`. Heads and adapters that the optimizer lacks join its first group.
        optimizer_cls_and_kwargs: As for `Trainer`.
        **options: `data_collator`, which gets prepared rows, and `model_init`, as for `Trainer`.
    """

    STAGE = "SFT"
    CONFIG = SFTConfig
    SHOWN = SHOWN
    TAKES = ("data_collator", "model_init")
    load = staticmethod(load_stage_one)

    def __init__(
        self,
        model: Model | None = None,
        args: SFTConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: LoraConfig | None = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        compute_metrics: Callable[..., dict[str, float]] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        options |= {"processing_class": processing_class, "peft_config": peft_config, "callbacks": callbacks}
        options |= {"optimizers": optimizers, "optimizer_cls_and_kwargs": optimizer_cls_and_kwargs}
        super().__init__(model, None, args, train_dataset, eval_dataset, compute_metrics=compute_metrics, **options)

    __new__ = by_family(__init__, lambda options: "eros.training.chat.trainers:ChatSFTTrainer")

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        refuse_chat(setup, instead="ChatSFTTrainer")
        setup = set_up_stage_one(setup, inputs)
        self.absent_names = AbsentNames(setup.model.vocabulary)
        return replace(setup, collator=MicroBatchCollator(inputs.data_collator or collate, partial(row_tokens, setup)))

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return this micro-batch's share of the step's loss. Its outputs are the logged terms, by name."""
        args = self.setup.args
        sources = inputs["sources"].to(args.device)
        targets = inputs["targets"].to(args.device)
        counts = inputs["counts"].clamp(min=1) if num_items_in_batch is None else num_items_in_batch
        actions, rows, candidates = counts.to(args.device)
        negatives = self.absent_names(sources) if args.unlikelihood_weight and args.ce_weight < 1 else None
        scored = model(sources, targets.actions, marginal=self.setup.model.spells_copies, negatives=negatives)

        ce = -(scored.log_probs * targets.trained).sum()
        if scored.backbone_log_probs is not None:
            ce = ce.lerp(-(scored.backbone_log_probs * targets.trained).sum(), args.backbone_weight)
        tp = entity_penalty(scored.log_probs, targets.place_starts, targets.place_ends, args.tp_reduction).sum()
        terms = {"loss/ce": ce / actions, "loss/tp": tp / (actions if args.tp_reduction == "token" else rows)}
        if scored.relevance is not None:
            terms["loss/relevance"] = relevance_loss(scored.relevance, targets.relevant) / candidates
        penalty = terms["loss/tp"]
        if negatives is not None:
            unlikely = unlikelihood(scored.negative_mass, scored.log_probs, negatives, targets).sum()
            terms["loss/unlikelihood"] = unlikely / actions
            penalty = penalty + args.unlikelihood_weight * terms["loss/unlikelihood"]
        loss = sft_loss(terms["loss/ce"], penalty, terms.get("loss/relevance"), args.ce_weight, args.relevance_weight)
        self.run.terms.add(terms)
        return (loss, terms) if return_outputs else loss

    def validation_loss(self, model: SpanCopyModel, rows: Sequence[Prepared]) -> float:
        def loss(batch: Sequence[Prepared], counts: Tensor) -> Tensor:
            return self.compute_loss(model, self.data_collator(batch), False, counts)

        return mean_loss(self.setup.args, rows, loss)
