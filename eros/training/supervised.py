"""transformers' training loop around a `Run`: what SFT and the extractor share."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerControl
from transformers.trainer_utils import TrainOutput

from eros.evaluation.metrics import Scores
from eros.training.optimizer import build_optimizer
from eros.training.run import Run, prefixed
from extraction.errors import ErosError


class SupervisedTrainer(Trainer):
    """A subclass gives the loss, in terms that are logged one by one, and `evaluate`."""

    loss_is_scaled_for_ga = True
    control: TrainerControl

    def __init__(
        self,
        run: Run,
        collate: Callable[..., dict[str, Any]],
        train_items: Sequence[Any],
        validation_items: Sequence[Any],
        callbacks: list[TrainerCallback],
    ) -> None:
        self._run, self._terms = run, Counter[str]()
        # Our items are records, not columns.
        run.args.remove_unused_columns = run.args.dataloader_pin_memory = False
        super().__init__(
            model=run.model,
            args=run.args,
            data_collator=collate,
            train_dataset=train_items,
            eval_dataset=validation_items or None,
            callbacks=callbacks,
            optimizers=(build_optimizer(run.model.to(run.args.device), run.args), None),
        )
        self.remove_callback(PrinterCallback if run.args.disable_tqdm else ProgressCallback)

    def train(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """Train, go back to the best checkpoint, and save. True resumes from the latest checkpoint."""
        checkpoint = self._run.checkpoint_to_resume(resume_from_checkpoint)
        self._run.begin(checkpoint)
        output = super().train(checkpoint and str(checkpoint))
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self._run.finish(self.state)
        return output

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write a folder that the commands, and the next stage, load by its path alone."""
        self._run.save(Path(output_dir or self.args.output_dir), self.state)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._terms["steps"] += 1
        return batches, self._counts(batches)

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        loss, terms = self._loss(model, inputs, num_items_in_batch or self._counts([inputs]))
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

    def _counts(self, batches: Sequence[dict[str, Any]]) -> Any:
        """What the loss is averaged over, in all the batches of one step."""
        raise NotImplementedError

    def _loss(self, model: nn.Module, batch: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """This batch's share of the step's loss, and of each of its terms."""
        raise NotImplementedError

    def _report(self, scores: Scores, prefix: str) -> dict[str, float]:
        logs, metrics = prefixed(scores, prefix)
        self.log(logs)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        self._run.load_weights(Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        if best := self._run.best_checkpoint(self.state):
            self._run.load_weights(best)
