"""Runs a batch in parts that fit the device. The losses are shares of the step's, so the update is the same."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eros import distributed
from eros.terminal import log
from eros_extraction.batching import batches_by_length
from eros_extraction.errors import ErosError
from eros_extraction.pretrained import pretrained_in

_CPU_BYTES = 1.6e9
"""For activations. Larger parts are no faster there."""
_FROZEN_CPU_BYTES = 1.2e9
"""With a frozen encoder a further part costs little, since it has no gradient of the embeddings to add."""
_BYTES_PER_UNIT = 128
"""What the backward pass keeps, for each token, layer and unit of the model's width."""
_TARGET_WEIGHT = 3
"""A summary's token has logits too."""
_CHECKPOINTING_GAIN = 4

Step = Callable[[dict[str, Any], Any], Tensor]


def token_budget(args: Any, model: nn.Module) -> int:
    """`max_tokens_per_batch`, or else the tokens whose activations take half of the memory that the weights leave."""
    if args.max_tokens_per_batch:
        return args.max_tokens_per_batch
    room = _FROZEN_CPU_BYTES if getattr(args, "freeze_encoder", False) else _CPU_BYTES
    if args.device.type == "cuda" and torch.cuda.is_available():
        held = sum(weights.nbytes * (4 if weights.requires_grad else 1) for weights in model.parameters())
        total = torch.cuda.get_device_properties(args.device).total_memory
        room = max(total - held, total / 4) / 2  # Sharded weights take less than `held`.
    if args.activation_checkpointing:
        room *= _CHECKPOINTING_GAIN
    config = pretrained_in(model).config.get_text_config(decoder=True)
    return max(1, int(room / (_BYTES_PER_UNIT * config.num_hidden_layers * config.hidden_size)))


def summary_tokens(args: Any, source: int, targets: int) -> int:
    """What a document and its summaries count for. A frozen encoder keeps no activations."""
    return source // (4 if args.freeze_encoder else 1) + _TARGET_WEIGHT * targets


@dataclass(frozen=True)
class Splittable:
    """A collator. Its batches keep their rows, so that they can be collated again in parts."""

    collate: Callable[[Sequence[Any]], dict[str, Any]]
    tokens: Callable[[Any], int]

    def __call__(self, rows: Sequence[Any]) -> dict[str, Any]:
        return {**self.collate(rows), "whole": _Whole(rows)}


@dataclass(frozen=True)
class _Whole:
    """No list, which Accelerate would search for tensors."""

    rows: Sequence[Any]


class MicroBatches:
    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.budget = token_budget(trainer.run_config, trainer.task.model)
        self.accumulated: list[tuple[dict[str, Any], Any]] = []
        """The batches whose gradients the model holds, each with what its loss is divided by."""
        self._terms_before = Counter[str]()
        self._rows_running = 0

    def accumulate(self, model: nn.Module, inputs: dict[str, Any], count: Any, step: Step) -> Tensor:
        """Add the batch's gradients by `step`, and return its loss. A GPU that runs out of memory halves the budget."""
        terms = self.trainer.terms
        if not self.accumulated:
            self._terms_before = terms.sums.copy()
        self.accumulated.append((inputs, count))
        waiting = self.accumulated[-1:]
        is_last = self.trainer.accelerator.sync_gradients
        while True:
            try:
                losses = [self._in_parts(model, *batch, step, is_last) for batch in waiting]
                break
            except torch.OutOfMemoryError as error:
                self._halve_budget(error)
            model.zero_grad()  # They hold a part of the pass that failed.
            terms.sums = self._terms_before.copy()
            waiting = self.accumulated
        if is_last:
            self.accumulated.clear()
        return losses[-1]

    def _in_parts(self, model: nn.Module, inputs: dict[str, Any], count: Any, step: Step, is_last: bool) -> Tensor:
        self._rows_running = 0
        if "whole" not in inputs:
            return step(inputs, count)
        whole = inputs["whole"]
        collator: Splittable = self.trainer.data_collator
        accelerator = self.trainer.accelerator
        sharded = self.trainer.is_sharded
        parts = batches_by_length(list(map(collator.tokens, whole.rows)), max_tokens=self.budget)
        # Sharding and TRL's loss both need every rank in every pass. A rank with fewer parts adds some of no weight.
        turns = max(distributed.gather_object(len(parts)))
        losses = []
        for turn in range(turns):
            part = parts[turn] if turn < len(parts) else parts[-1][-1:]
            self._rows_running = len(part)
            batch = dict(inputs) if turns == 1 else collator.collate([whole.rows[at] for at in part])
            batch.pop("whole", None)
            accelerator.sync_gradients = is_last and turn == turns - 1
            with nullcontext() if sharded or turn == turns - 1 else accelerator.no_sync(model):
                losses.append(step(batch, count if turn < len(parts) else count * math.inf))
        return torch.stack(losses).sum()

    def _halve_budget(self, error: Exception) -> None:
        if self._rows_running < 2:
            mend = "Lower max_source_length, or add --activation_checkpointing or --use_peft."
        elif distributed.world_size() > 1 or self.trainer.is_sharded:
            mend = f"Several processes cannot repeat a step. Set max_tokens_per_batch to {self.budget // 2}."
        else:
            self.budget = max(1, self.budget // 2)
            log.warning(f"the GPU ran out of memory, so the step is repeated in parts of {self.budget} tokens.")
            return
        raise ErosError(f"the GPU ran out of memory. {mend}") from error
