"""Stage one's task, for either family: labeled references, and their loss."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from eros import distributed
from eros.data.batches import PAD, SourceBatch, TargetBatch
from eros.data.examples import Examples
from eros.data.preparation import Labeling, Prepared, Truncation
from eros.data.prepared_dataset import PreparedDataset, prepare_dataset
from eros.data.repair import report_repairs
from eros.data.tables import Table
from eros.evaluation.metrics import Scores
from eros.generation.options import suppress_wordless_starts
from eros.model.absent_names import AbsentNames
from eros.model.spancopy import SpanCopyModel
from eros.terminal import in_batches
from eros.training.language import leave_out_english
from eros.training.micro_batches import summary_tokens
from eros.training.precision import autocast
from eros.training.schedule import fit_epochs, fit_warmup
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import entity_penalty, relevance_loss, sft_loss, unlikelihood
from eros.training.sft.picker import fit_picker
from eros.training.start import Model
from eros.training.summarizer import SHOWN as SHOWN_OF_SUMMARIES
from eros.training.summarizer import Sample, SummarizerTask, examples_of
from eros_extraction.errors import ErosError

SHOWN = ("loss", "loss/ce", "loss/tp", "eval_loss", *SHOWN_OF_SUMMARIES)
_WHY_REFERENCES = "SFT learns from references."
_MIN_DEFAULT_TARGET_LENGTH = 64
_MOST_EPOCHS = 12
_BEAM_DEFAULTS = {"encoder_repetition_penalty": 1.6, "word_repetition_penalty": 3.0}
_SCORES_PER_TOKEN = 400
"""With dropout, a CPU keeps every attention score. This many take the memory of a token."""


def collate(rows: Sequence[Prepared]) -> dict[str, Any]:
    """`counts` are what the terms are averaged over: the trained actions, the rows and the copy candidates."""
    targets = TargetBatch.of([row.target for row in rows if row.target])
    counts = torch.tensor([targets.trained.sum(), len(rows), (targets.relevant != PAD).sum()])
    return {"sources": SourceBatch.of([row.source for row in rows]), "targets": targets, "counts": counts}


class SFTTask(SummarizerTask):
    def __init__(
        self,
        args: SFTConfig,
        model: Model | None,
        train_table: Table,
        eval_table: Table | None,
        tokenizer: PreTrainedTokenizerBase | None,
        peft_config: LoraConfig | None,
    ) -> None:
        if args.copy_head == "none" and args.relevance_weight:
            raise ErosError("relevance_weight has no effect with copy_head none. Leave one out.")
        leave_out_english(args, train_table)
        train = examples_of(args, train_table, _WHY_REFERENCES)
        super().__init__(args, model, train, eval_table, tokenizer, peft_config, _WHY_REFERENCES)
        if not self.model.backbone.is_chat:  # It can summarize already, and has not been measured with more.
            fit_epochs(args, len(train), _MOST_EPOCHS)
        fit_warmup(args, len(train))

    def loss(self, model: nn.Module, inputs: dict[str, Any], counts: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        """A batch's share of the loss, and of each of its terms. `counts` default to the batch's own."""
        args = self.args
        sources = inputs["sources"].to(args.device)
        targets = inputs["targets"].to(args.device)
        actions, rows, candidates = (inputs["counts"].clamp(min=1) if counts is None else counts).to(args.device)
        negatives = self._absent_names(sources) if args.unlikelihood_weight and args.ce_weight < 1 else None
        scored = model(sources, targets.actions, marginal=self.model.spells_copies, negatives=negatives)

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
        return loss, terms

    def tokens(self, row: Any) -> int:
        source = len(row.source.ids)
        if self.args.device.type == "cpu" and not self.model.backbone.is_chat:
            source += source * max(row.source.windows) // _SCORES_PER_TOKEN
        return summary_tokens(self.args, source, len(row.target.actions))

    def follow_options(self, changed: Collection[str]) -> None:
        for name in _BEAM_DEFAULTS:
            if f"generation_{name}" in changed:
                setattr(self.model.generation_config, name, getattr(self.args, f"generation_{name}"))
        if "repair_references" in changed:
            self.train_dataset = self._prepare(self.train_examples)

    @cached_property
    def _absent_names(self) -> AbsentNames:
        return AbsentNames(self.model.vocabulary)

    @property
    def _stage_metric_names(self) -> Sequence[str]:
        return ["loss"]

    def _adapt(self, model: SpanCopyModel) -> None:
        args = self.args
        model.set_head(args.copy_head, relevance=args.relevance_weight > 0)
        if args.pick_ratio is not None:
            picker = fit_picker(self.train_examples, args.pick_ratio) if args.pick_ratio else None
            model.settings = replace(model.settings, picker=picker)
        generation = model.generation_config
        if (generation.num_beams or 1) > 1 and not model.backbone.is_chat:
            for name, default in _BEAM_DEFAULTS.items():
                if getattr(generation, name, None) is None:
                    setattr(generation, name, default)
                setattr(args, f"generation_{name}", getattr(generation, name))
            suppress_wordless_starts(generation, model)
        if args.max_target_length is None:
            longest = max(len(model.vocabulary.tokenize(example.summary or "")[0]) for example in self.train_examples)
            wanted = max(longest + len(model.opening), _MIN_DEFAULT_TARGET_LENGTH)
            generation.max_new_tokens = min(wanted, model.target_limit or wanted)

    def _prepare(self, examples: Examples) -> PreparedDataset:
        model = self.model
        training = examples is self.train_examples
        labeling = Labeling(
            model.actions_within(model.max_target_length),
            copies=not model.spells_copies,
            supported_only=self.args.tp_supported_only,
            repair=training and self.args.repair_references,
        )
        preparation = self._preparation(tag_sources=model.head is not None, by_reference=training, labeling=labeling)
        rows = prepare_dataset(examples, preparation, workers=self.workers)
        rows.truncation("source", Truncation.of_documents(model.reading)).report()
        rows.truncation(
            "target", Truncation(f"references are cut at max_target_length {model.max_target_length}")
        ).report()
        if labeling.repair:
            report_repairs(rows.repairs())
        return rows

    @torch.no_grad()
    def _stage_scores(
        self, trainer: Any, model: SpanCopyModel, rows: Sequence[Prepared], samples: Sequence[Sample]
    ) -> Scores:
        mine = distributed.shard(len(rows))
        counts = torch.stack(distributed.gather_list(collate([rows[at]])["counts"] for at in mine)).sum(0).clamp(min=1)
        share = 0.0
        model.eval()
        with distributed.alone():
            for part in in_batches(mine, self.args.per_device_eval_batch_size, "Validation loss"):
                batch = [rows[at] for at in part]
                with autocast(self.args):
                    if model.backbone.is_chat:  # TRL's `compute_loss` takes other batches.
                        share += self.loss(model, collate(batch), counts)[0].item()
                    else:
                        share += trainer.compute_loss(model, trainer.data_collator(batch), False, counts).item()
        return {"loss": sum(distributed.gather_object(share))}
