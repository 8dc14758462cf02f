"""A step of supervised training, which SFT and the extractor share."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import TrainerCallback
from transformers.trainer_utils import TrainOutput

from eros import distributed
from eros.evaluation.metrics import Scores, mean
from eros.extraction.errors import ErosError
from eros.training.loop import LoopTrainer, build_engine, seed_everything
from eros.training.run import Run


class SupervisedTrainer(LoopTrainer):
    """A subclass gives the order of its rows, the loss in terms that are logged one by one, and `evaluate`.

    Every row is taken once an epoch, so an epoch's last step can be smaller than the others.
    """

    def __init__(
        self,
        run: Run,
        collate: Callable[..., dict[str, Any]],
        train_items: Sequence[Any],
        validation_items: Sequence[Any],
        callbacks: list[TrainerCallback],
    ) -> None:
        self._terms = Counter[str]()
        self._order: tuple[int, Sequence[int]] = -1, []
        data = {"data_collator": collate, "train_dataset": train_items, "eval_dataset": validation_items or None}
        super().__init__(run, build_engine(run, run.model), callbacks, **data)

    def train(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """Train, go back to the best checkpoint, and save. True resumes from the latest checkpoint."""
        began = time.monotonic()
        self._run_to_the_end(resume_from_checkpoint)
        state, seconds = self.state, time.monotonic() - began
        loss = mean(logs.get("loss") for logs in state.log_history) or 0.0
        steps = state.global_step - self._run.first_step
        metrics = {"train_runtime": seconds, "train_steps_per_second": steps / seconds, "train_loss": loss}
        metrics |= {"train_samples_per_second": steps * self._rows_per_step / seconds, "epoch": state.epoch}
        state.log_history.append(metrics | {"step": state.global_step})
        return TrainOutput(state.global_step, loss, metrics)

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        loss, terms = self._loss(model, inputs, num_items_in_batch or self._counts([inputs]))
        self._terms.update({name: term.item() for name, term in terms.items()})
        return loss

    def _epoch_order(self, epoch: int) -> Sequence[int]:
        raise NotImplementedError

    def _counts(self, batches: Sequence[dict[str, Any]]) -> Any:
        """What the loss is averaged over in these batches. Counts add up."""
        raise NotImplementedError

    def _loss(self, model: nn.Module, batch: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """This batch's share of the step's loss, and of each of its terms."""
        raise NotImplementedError

    @property
    def _rows_per_step(self) -> int:
        return self.args.per_device_train_batch_size * self.args.gradient_accumulation_steps * distributed.world_size()

    def _steps_left(self, rows_done: int) -> int:
        (epochs, rows), size = divmod(rows_done, self._epoch_rows), self._rows_per_step
        each = math.ceil(self._epoch_rows / size)
        done = (epochs + 1) * each - math.ceil((self._epoch_rows - rows) / size)
        return math.ceil(self.args.num_train_epochs * each) - done

    def _rows_at(self, checkpoint: Path) -> int:
        epochs, steps = divmod(self.state.global_step, math.ceil(self._epoch_rows / self._rows_per_step))
        return epochs * self._epoch_rows + steps * self._rows_per_step

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        epoch, start = divmod(rows_done, self._epoch_rows)
        size, signals = self.args.per_device_train_batch_size, self._run.signals
        if self._order[0] != epoch:
            self._order = epoch, self._epoch_order(epoch)
        rows = self._order[1][start : start + self._rows_per_step]
        parts = [rows[at : at + size] for at in range(0, len(rows), size)]
        # Ranks take turns. One whose turn has no rows goes through the motions, so that none waits for it.
        turns = range(
            distributed.rank(),
            math.ceil(len(parts) / distributed.world_size()) * distributed.world_size(),
            distributed.world_size(),
        )
        with distributed.synchronized_errors():
            signals.check()
            taken = (parts[turn] if turn < len(parts) else rows[:1] for turn in turns)
            batches = [self.data_collator([self.train_dataset[at] for at in part]) for part in taken]
        first, *others = distributed.gather_object(
            self._counts([b for n, b in zip(turns, batches, strict=True) if n < len(parts)])
        )
        counts = sum(others, first)
        self._terms.clear()
        self._engine.model.train()
        with signals.abandonable() if distributed.world_size() == 1 else nullcontext():
            for turn, batch in zip(turns, batches, strict=True):
                seed_everything(self.args, self.state.global_step, turn)
                self._engine.learn(partial(self._share, batch, counts, turn < len(parts)), last=turn == turns[-1])
                if turn != turns[-1]:
                    self._notify("on_substep_end")
        return len(rows), self._update()

    def _share(self, batch: dict[str, Any], counts: Any, real: bool, model: nn.Module) -> Tensor:
        if not real:
            return 0 * self._loss(model, batch, counts)[0]
        loss = self.compute_loss(model, batch, num_items_in_batch=counts)
        self._terms.update({"loss": loss.item()})
        return loss

    def _update(self) -> Scores:
        shares, step = distributed.gather_object(self._terms), self.state.global_step + 1
        logs: Scores = {name: sum(terms[name] for terms in shares) for name in shares[0]}
        if not math.isfinite(logs["loss"] or 0):
            raise ErosError(f"the loss is {logs['loss']} at step {step}. Lower learning_rate, or do without fp16.")
        self._notify("on_pre_optimizer_step")
        logs["grad_norm"] = self._engine.step()
        self._notify("on_optimizer_step")
        return logs
