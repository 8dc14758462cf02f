"""A step of supervised training, which SFT and the extractor share."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from transformers.trainer_utils import TrainOutput

from eros import distributed
from eros.evaluation.metrics import Scores, mean
from eros.training.trainer import LoopTrainer


class SupervisedTrainer(LoopTrainer):
    """A subclass gives the loss in terms that are logged one by one, and `evaluate`.

    Every row is taken once an epoch, so an epoch's last step can be smaller than the others.
    """

    _order: tuple[int, Sequence[int]] = -1, ()

    def get_total_train_batch_size(self, args: Any = None) -> int:
        return self.args.per_device_train_batch_size * self.args.gradient_accumulation_steps * distributed.world_size()

    def _epoch_order(self, epoch: int) -> Sequence[int]:
        rng = torch.Generator().manual_seed(self.args.seed + epoch)
        return torch.randperm(self._epoch_rows, generator=rng).tolist()

    def _counts(self, batches: Sequence[dict[str, Any]]) -> Any:
        """What the loss is averaged over in these batches. Counts add up."""
        raise NotImplementedError

    def _step(self, rows_done: int) -> tuple[int, Scores]:
        epoch, start = divmod(rows_done, self._epoch_rows)
        size, ranks = self.args.per_device_train_batch_size, distributed.world_size()
        if self._order[0] != epoch:
            self._order = epoch, self._epoch_order(epoch)
        rows = self._order[1][start : start + self.get_total_train_batch_size()]
        parts = [rows[at : at + size] for at in range(0, len(rows), size)]
        turns = range(distributed.rank(), math.ceil(len(parts) / ranks) * ranks, ranks)  # Ranks take parts in turn.
        with distributed.synchronized_errors():
            self._signals.check()
            taken = (parts[turn] if turn < len(parts) else rows[:1] for turn in turns)
            batches = {
                n: self.data_collator([self.train_dataset[at] for at in p]) for n, p in zip(turns, taken, strict=True)
            }
        first, *others = distributed.gather_object(
            self._counts([b for turn, b in batches.items() if turn < len(parts)])
        )
        self._engine.model.train()
        with self._signals.abandonable() if ranks == 1 else nullcontext():
            for turn, batch in batches.items():
                self._seed(turn)
                self._micro_step(batch, sum(others, first), last=turn == turns[-1], padding=turn >= len(parts))
        return len(rows), self._optimizer_step()

    def _steps_left(self, rows_done: int) -> int:
        (epochs, rows), size = divmod(rows_done, self._epoch_rows), self.get_total_train_batch_size()
        each = math.ceil(self._epoch_rows / size)
        done = (epochs + 1) * each - math.ceil((self._epoch_rows - rows) / size)
        return math.ceil(self.args.num_train_epochs * each) - done

    def _rows_done(self) -> int:
        size = self.get_total_train_batch_size()
        epochs, steps = divmod(self.state.global_step, math.ceil(self._epoch_rows / size))
        return epochs * self._epoch_rows + steps * size

    def _train_output(self, steps: int, seconds: float) -> TrainOutput:
        state, rows = self.state, steps * self.get_total_train_batch_size()
        loss = mean(logs.get("loss") for logs in state.log_history) or 0.0
        metrics = {"train_runtime": seconds, "train_steps_per_second": steps / seconds, "train_loss": loss}
        metrics |= {"train_samples_per_second": rows / seconds, "epoch": state.epoch}
        state.log_history.append(metrics | {"step": state.global_step})
        return TrainOutput(state.global_step, loss, metrics)
