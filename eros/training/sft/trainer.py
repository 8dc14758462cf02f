"""Stage one, on transformers' `Seq2SeqTrainer`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import (
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    Seq2SeqTrainer,
    TrainerCallback,
    TrainerControl,
)
from transformers.trainer_utils import TrainOutput

from eros.data.alignment import Source, Target
from eros.data.batches import SourceBatch, TargetBatch
from eros.data.preparation import Prepared, label, report_cuts
from eros.model.loading import load_weights
from eros.terminal import in_batches, log
from eros.training.inputs import Model, Rows, choose_trained_weights
from eros.training.optimizer import build_optimizer
from eros.training.run import Run, prefixed
from eros.training.sft.config import SFTConfig
from eros.training.sft.losses import Counts, entity_penalty, relevance_loss, sft_loss
from extraction.errors import ErosError

_LEAST_DEFAULT_TARGET_LENGTH = 64

Pair = tuple[Source, Target]


class SFTTrainer(Seq2SeqTrainer):
    """Trains on λ·CE + (1 − λ)·TP, validates by generation, and leaves the model in `args.output_dir`.

    `model` is a Hub name, a folder or a loaded model; a data set is a `datasets.Dataset` or a list of dicts.
    What is not passed is read from `args`. Raises ErosError for bad input.
    """

    loss_is_scaled_for_ga = True
    control: TrainerControl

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
        run = self._run = Run(
            "SFT", args, model, (train_dataset, eval_dataset), processing_class, "SFT learns from references"
        )
        self.args: Any = run.args
        run.check_best_metric(["loss"])
        if args.copy_head == "none" and args.relevance_weight:
            log.warning("relevance_weight has no effect with copy_head none.")
        run.model.set_head(args.copy_head, relevance=args.relevance_weight > 0)
        choose_trained_weights(run.model, args, peft_config)
        train_rows = run.prepare(run.train_examples, tag_sources=run.model.head is not None)
        self._validation_rows = run.prepare(run.validation_examples, tag_sources=run.model.head is not None)
        if args.max_target_length is None:
            self._fit_target_length(train_rows)
        self._terms: Counter[str] = Counter()
        # Our batches are records, not columns.
        run.args.remove_unused_columns = run.args.dataloader_pin_memory = False
        super().__init__(
            model=run.model,
            args=run.args,
            data_collator=_collate,
            train_dataset=self._pairs(train_rows),
            eval_dataset=self._pairs(self._validation_rows) or None,
            callbacks=[*run.callbacks(["loss", "loss/ce", "loss/tp", "eval_loss"]), *(callbacks or ())],
            optimizers=(build_optimizer(run.model.to(args.device), args), None),
        )
        self.processing_class = self.callback_handler.processing_class = run.model.vocabulary.tokenizer
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)

    def train(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """Train, go back to the best checkpoint, and save. True resumes from the latest checkpoint."""
        checkpoint = self._run.checkpoint_to_resume(resume_from_checkpoint)
        self._run.begin(checkpoint)
        output = super().train(checkpoint and str(checkpoint))
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self._run.finish(self.state)
        return output

    def evaluate(
        self, eval_dataset: Rows | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The loss, and the scores of `eros evaluate`, on `eval_dataset` or else the run's validation data."""
        run, rows, pairs = self._run, self._validation_rows, self.eval_dataset
        if eval_dataset is not None:
            rows = run.prepare(run.examples(eval_dataset), tag_sources=run.model.head is not None)
            pairs = self._pairs(rows)
        with self.accelerator.autocast():
            written, scores = run.validate(rows)
        logs, metrics = prefixed({"loss": self._mean_loss(pairs), **scores}, metric_key_prefix)
        self.log(logs)
        run.add_samples(self.state.global_step, "validation", written, {})
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write a folder that `Summarizer.from_pretrained` and the next stage load."""
        self._run.save(Path(output_dir or self.args.output_dir), self.state)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], Counts]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._terms["steps"] += 1
        return batches, Counts.of([batch["targets"] for batch in batches])

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Counts | None = None
    ) -> Tensor:
        loss, terms = self._loss(model, inputs, num_items_in_batch or Counts.of([inputs["targets"]]))
        if not math.isfinite(loss.item()):
            raise ErosError(
                f"the loss is {loss.item()} at step {self.state.global_step + 1}. "
                "Lower learning_rate, or do without fp16."
            )
        self._terms.update({name: term.item() for name, term in terms.items()})
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            steps = self._terms.pop("steps")
            logs |= {name: total / steps for name, total in self._terms.items()}
            self._terms.clear()
        super().log(logs, start_time)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        load_weights(self._run.model, Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        if best := self._run.best_checkpoint(self.state):
            load_weights(self._run.model, best)

    def _loss(self, model: nn.Module, batch: dict[str, Any], counts: Counts) -> tuple[Tensor, dict[str, Tensor]]:
        """This batch's share of the step's loss, and of each of its terms."""
        args, targets = self.args, batch["targets"].to(self.args.device)
        log_probs, _, relevance = model(batch["sources"].to(args.device), targets.actions)
        penalties = entity_penalty(log_probs, targets.place_starts, targets.place_ends, args.tp_reduction)
        terms = {"loss/ce": -log_probs.sum() / counts.actions, "loss/tp": penalties.sum() / counts.rows}
        if relevance is not None:
            terms["loss/relevance"] = relevance_loss(relevance, targets.relevant) / counts.candidates
        loss = sft_loss(
            terms["loss/ce"],
            terms["loss/tp"],
            terms.get("loss/relevance"),
            args.ce_weight,
            args.relevance_weight,
        )
        return loss, terms

    @torch.no_grad()
    def _mean_loss(self, pairs: Sequence[Pair]) -> float:
        counts = Counts.of([TargetBatch.of([target]) for _, target in pairs])
        batches = in_batches(pairs, self.args.per_device_eval_batch_size, "Validation loss")
        return sum(self._loss(self.model, _collate(batch), counts)[0].item() for batch in batches)

    def _pairs(self, rows: Sequence[Prepared]) -> list[Pair]:
        model = self._run.model
        targets = label(
            rows, model.vocabulary, model.actions_within(model.max_target_length), self.args.tp_supported_only
        )
        report_cuts(rows, targets, f"references are cut at max_target_length {model.max_target_length}")
        return [(row.source, target) for row, target in zip(rows, targets, strict=True)]

    def _fit_target_length(self, rows: Sequence[Prepared]) -> None:
        model = self._run.model
        longest = max(len(model.vocabulary.tokenize(row.example.summary or "")[0]) for row in rows)
        wanted = max(longest + len(model.opening), _LEAST_DEFAULT_TARGET_LENGTH)
        model.generation_config.max_new_tokens = min(wanted, model.position_limit or wanted)


def _collate(pairs: Sequence[Pair]) -> dict[str, Any]:
    sources, targets = zip(*pairs, strict=True)
    return {"sources": SourceBatch.of(sources), "targets": TargetBatch.of(targets)}
