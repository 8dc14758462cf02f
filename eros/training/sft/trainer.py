"""Stage one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, Seq2SeqTrainer, TrainerCallback

from eros import distributed
from eros.data.batches import SourceBatch, TargetBatch
from eros.data.examples import Examples
from eros.data.preparation import Prepared
from eros.data.tables import table_of
from eros.terminal import in_batches, log
from eros.training.inputs import Rows
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import Counts, entity_penalty, relevance_loss, sft_loss
from eros.training.sft.picker import fit_picker
from eros.training.summarizer_run import Model, SummarizerRun
from eros.training.supervised import SupervisedTrainer

_LEAST_DEFAULT_TARGET_LENGTH = 64


class SFTTrainer(SupervisedTrainer, Seq2SeqTrainer):
    """Trains on λ·CE + (1 − λ)·TP, validates by generation, and leaves the model in `args.output_dir`.

    `model` is a Hub name, a folder or a loaded model; a data set is a `datasets.Dataset` or a list of dicts.
    What is not passed is read from `args`. Raises ErosError for bad input.
    """

    _run: SummarizerRun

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
    ) -> None:
        args = args or SFTConfig()
        run = self._run = SummarizerRun(
            "SFT", args, model, (train_dataset, eval_dataset), processing_class, "SFT learns from references."
        )
        run.check_best_metric(["loss"])
        if args.copy_head == "none" and args.relevance_weight:
            log.warning("relevance_weight has no effect with copy_head none.")
        run.model.set_head(args.copy_head, relevance=args.relevance_weight > 0)
        if args.pick_ratio is not None:
            picker = fit_picker(run.train_examples, args.pick_ratio) if args.pick_ratio else None
            run.model.settings = replace(run.model.settings, picker=picker)
        run.choose_trained_weights(peft_config)
        if args.max_target_length is None:
            self._fit_target_length()
        everyone = [*run.callbacks(["loss", "loss/ce", "loss/tp", "eval_loss"]), *(callbacks or ())]
        super().__init__(run, _collate, self._rows(run.train_examples), self._rows(run.validation_examples), everyone)
        self.processing_class = self.callback_handler.processing_class = run.model.vocabulary.tokenizer

    def evaluate(
        self, eval_dataset: Rows | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The loss, and the scores of `eros evaluate`, on `eval_dataset` or else the run's validation data."""
        run = self._run
        rows = (
            self.eval_dataset
            if eval_dataset is None
            else self._rows(run.examples(table_of(eval_dataset, "eval_dataset")))
        )
        samples, scores = run.validate(rows, self._engine, lambda written: {})
        metrics = self._report({"loss": self._mean_loss(rows), **scores}, metric_key_prefix)
        run.add_samples(self.state.global_step, "validation", samples)
        return metrics

    def _epoch_order(self, epoch: int) -> list[int]:
        rng = torch.Generator().manual_seed(self.args.seed + epoch)
        return torch.randperm(self._epoch_rows, generator=rng).tolist()

    def _counts(self, batches: Sequence[dict[str, Any]]) -> Counts:
        return Counts.of([batch["targets"] for batch in batches])

    def _loss(self, model: nn.Module, batch: dict[str, Any], counts: Counts) -> tuple[Tensor, dict[str, Tensor]]:
        args, targets = self.args, batch["targets"].to(self.args.device)
        log_probs, _, relevance = model(batch["sources"].to(args.device), targets.actions)
        penalties = entity_penalty(log_probs, targets.place_starts, targets.place_ends, args.tp_reduction)
        terms = {"loss/ce": -log_probs.sum() / counts.actions, "loss/tp": penalties.sum() / counts.rows}
        if relevance is not None:
            terms["loss/relevance"] = relevance_loss(relevance, targets.relevant) / max(1, counts.candidates)
        loss = sft_loss(
            terms["loss/ce"], terms["loss/tp"], terms.get("loss/relevance"), args.ce_weight, args.relevance_weight
        )
        return loss, terms

    @torch.no_grad()
    def _mean_loss(self, rows: Sequence[Prepared]) -> float:
        mine, size = distributed.shard(len(rows)), self.args.per_device_eval_batch_size
        own = sum((self._counts([_collate([rows[at]])]) for at in mine), Counts(0, 0, 0))
        counts = sum(distributed.gather_object(own), Counts(0, 0, 0))
        with (
            self._engine.whole(),
            distributed.synchronized_errors(),
            self._run.signals.abandonable(),
            self._engine.autocast(),
        ):
            batches = (_collate([rows[at] for at in part]) for part in in_batches(mine, size, "Validation loss"))
            share = sum(self._loss(self.model, batch, counts)[0].item() for batch in batches)
        return sum(distributed.gather_object(share))

    def _rows(self, examples: Examples | None) -> Sequence[Prepared]:
        run = self._run
        return run.prepare(examples, run.model.head is not None, run.args.tp_supported_only)

    def _fit_target_length(self) -> None:
        model = self._run.model
        longest = max(len(model.vocabulary.tokenize(example.summary or "")[0]) for example in self._run.train_examples)
        wanted = max(longest + len(model.opening), _LEAST_DEFAULT_TARGET_LENGTH)
        model.generation_config.max_new_tokens = min(wanted, model.position_limit or wanted)


def _collate(rows: Sequence[Prepared]) -> dict[str, Any]:
    targets = [row.target for row in rows if row.target]
    return {"sources": SourceBatch.of([row.source for row in rows]), "targets": TargetBatch.of(targets)}
