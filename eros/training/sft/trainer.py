"""Stage one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, Seq2SeqTrainer, TrainerCallback

from eros import distributed
from eros.data.batches import SourceBatch, TargetBatch
from eros.data.examples import Examples
from eros.data.preparation import Labeling, Prepared, Truncation
from eros.data.prepared_dataset import PreparedDataset
from eros.data.repair import report_repairs
from eros.evaluation.metrics import Scores
from eros.model.absent_names import AbsentNames
from eros.terminal import in_batches, log
from eros.training.base import ComputeMetrics
from eros.training.inputs import Rows
from eros.training.records import stored_option
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import Counts, entity_penalty, relevance_loss, sft_loss, unlikelihood
from eros.training.sft.picker import fit_picker
from eros.training.summarizer import SHOWN, Model, Sample, SummarizerTrainer
from eros.training.supervised import SupervisedTrainer

_MIN_DEFAULT_TARGET_LENGTH = 64
_UNRECORDED = {"ce_weight": 0.5, "tp_reduction": "mean", "repair_references": False, "unlikelihood_weight": 0.0}
"""What a checkpoint was trained with, if its config does not say."""


class SFTTrainer(SupervisedTrainer, SummarizerTrainer, Seq2SeqTrainer):
    """Trains on λ·CE + (1 − λ)·(TP + α·UL), validates by generation, and leaves the model in `args.output_dir`.

    `model` is a Hub name, a folder or a loaded model; a data set is a `datasets.Dataset` or a list of dicts.
    What is not passed is read from `args`. Raises ErosError for bad input.
    """

    args: SFTConfig
    _stage, _shown = "SFT", ("loss", "loss/ce", "loss/tp", "eval_loss", *SHOWN)
    _for_chat = "eros.training.chat.sft:ChatSFT"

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
        compute_metrics: ComputeMetrics | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **unknown: Any,
    ) -> None:
        self._read_inputs(args or SFTConfig(), model, (train_dataset, eval_dataset), unknown)
        self._load_start(model, processing_class, "SFT learns from references.")
        args = self.args
        if compute_metrics is None:
            self._check_best_metric(["loss"])
        if args.copy_head == "none" and args.relevance_weight:
            log.warning("relevance_weight has no effect with copy_head none.")
        self.model.set_head(args.copy_head, relevance=args.relevance_weight > 0)
        if args.pick_ratio is not None:
            picker = fit_picker(self._train_examples, args.pick_ratio) if args.pick_ratio else None
            self.model.settings = replace(self.model.settings, picker=picker)
        self._choose_trained_weights(peft_config)
        if args.max_target_length is None:
            self._fit_target_length()
        arguments = self._datasets() | {"compute_metrics": compute_metrics, "optimizers": optimizers}
        self._place_model(self.model, self.model.backbone.pretrained)
        super().__init__(callbacks, optimizer_cls_and_kwargs, data_collator=_collate, **arguments)

    def _counts(self, batches: Sequence[dict[str, Any]]) -> Counts:
        return Counts.of([batch["targets"] for batch in batches])

    def _loss(self, model: nn.Module, inputs: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        counts = counts or self._counts([inputs])
        args, targets = self.args, inputs["targets"].to(self.args.device)
        sources = inputs["sources"].to(args.device)
        negatives = self._absent_names(sources) if args.unlikelihood_weight and args.ce_weight < 1 else None
        scored = model(sources, targets.actions, marginal=self.model.spells_copies, negatives=negatives)
        ce = -(scored.log_probs * targets.trained).sum()
        if scored.backbone_log_probs is not None:
            ce = ce.lerp(-(scored.backbone_log_probs * targets.trained).sum(), args.backbone_weight)
        tp = entity_penalty(scored.log_probs, targets.place_starts, targets.place_ends, args.tp_reduction).sum()
        terms = {
            "loss/ce": ce / max(1, counts.actions),
            "loss/tp": tp / (max(1, counts.actions) if args.tp_reduction == "token" else counts.rows),
        }
        if scored.relevance is not None:
            terms["loss/relevance"] = relevance_loss(scored.relevance, targets.relevant) / max(1, counts.candidates)
        penalty = terms["loss/tp"]
        if negatives is not None:
            unlikely = unlikelihood(scored.negative_mass, scored.log_probs, negatives, targets).sum()
            terms["loss/unlikelihood"] = unlikely / max(1, counts.actions)
            penalty = penalty + args.unlikelihood_weight * terms["loss/unlikelihood"]
        loss = sft_loss(terms["loss/ce"], penalty, terms.get("loss/relevance"), args.ce_weight, args.relevance_weight)
        return loss, terms

    @cached_property
    def _absent_names(self) -> AbsentNames:
        return AbsentNames(self.model.vocabulary)

    @torch.no_grad()
    def _stage_scores(self, rows: Sequence[Prepared], samples: Sequence[Sample]) -> Scores:
        mine, engine = distributed.shard(len(rows)), self._engine
        own = sum((self._counts([_collate([rows[at]])]) for at in mine), Counts(0, 0, 0))
        counts, share = sum(distributed.gather_object(own), Counts(0, 0, 0)), 0.0
        with engine.gathered_parameters(), distributed.synchronized_errors(), self._signals.abandonable():
            for part in in_batches(mine, self.args.per_device_eval_batch_size, "Validation loss"):
                batch = self.data_collator([rows[at] for at in part])
                with engine.autocast(), self.compute_loss_context_manager():
                    share += self.compute_loss(self.model, batch, num_items_in_batch=counts).item()
        return {"loss": sum(distributed.gather_object(share))}

    def _prepare(self, examples: Examples) -> PreparedDataset:
        model, training = self.model, examples is self._train_examples
        labeling = Labeling(
            model.actions_within(limit := model.max_target_length),
            copies=not model.spells_copies,
            supported_only=self.args.tp_supported_only,
            repair=training and self.args.repair_references,
        )
        rows = self._prepare_rows(
            examples, tag_sources=model.head is not None, by_reference=training, labeling=labeling
        )
        rows.truncation("target", Truncation(f"references are cut at max_target_length {limit}")).report()
        if labeling.repair:
            report_repairs(rows.repairs())
        return rows

    def _load_stage_state(self, folder: Path) -> None:
        """A run keeps the defaults that it began with."""
        args, repaired = self.args, self.args.repair_references
        for name, unrecorded in _UNRECORDED.items():
            if not args.is_set(name):
                stored = stored_option(folder, name)
                setattr(args, name, unrecorded if stored is None else stored)
        if args.repair_references != repaired:
            log.info(f"The run began with repair_references {str(args.repair_references).lower()}, and keeps that.")
            self.train_dataset = self._train_rows = self._prepare(self._train_examples)

    def _fit_target_length(self) -> None:
        model = self.model
        longest = max(len(model.vocabulary.tokenize(example.summary or "")[0]) for example in self._train_examples)
        wanted = max(longest + len(model.opening), _MIN_DEFAULT_TARGET_LENGTH)
        model.generation_config.max_new_tokens = min(wanted, model.target_limit or wanted)


def _collate(rows: Sequence[Prepared]) -> dict[str, Any]:
    targets = [row.target for row in rows if row.target]
    return {"sources": SourceBatch.of([row.source for row in rows]), "targets": TargetBatch.of(targets)}
