"""Runs a batch in parts that fit the device. Each part's loss is its share of the step's, so the update is the same."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from eros import distributed
from eros.terminal import log
from eros.training.config import RunConfig, SummarizerConfig
from eros.training.setup import Setup
from eros.training.shards import is_sharded
from eros_extraction.batching import batches_by_length
from eros_extraction.errors import ErosError
from eros_extraction.pretrained import pretrained_in

_CPU_BYTES = 1.6e9
"""The memory for a part's activations on a CPU, where larger parts are no faster."""
_FROZEN_CPU_BYTES = 2.4e9
"""A frozen encoder needs no gradients and no optimizer, which leaves more room."""
_BYTES_PER_UNIT = 128
"""The backward pass keeps this much for each token, layer and unit of the model's width."""
_TARGET_WEIGHT = 3
"""A summary's token counts for more than a document's, since it has logits too."""
_CHECKPOINTING_GAIN = 4
_LONG_ROW = 1.5
"""A row cannot be split. Above this many budgets, a frozen encoder's decoder runs it with activation checkpointing."""

Batch = dict[str, Any]


def has_frozen_encoder(args: RunConfig) -> bool:
    return isinstance(args, SummarizerConfig) and bool(args.freeze_encoder)


def token_budget(args: RunConfig, model: nn.Module) -> int:
    """Return `max_tokens_per_batch`, or the tokens whose activations take half the memory that the weights leave."""
    if args.max_tokens_per_batch:
        return args.max_tokens_per_batch
    room = _FROZEN_CPU_BYTES if has_frozen_encoder(args) else _CPU_BYTES
    if args.device.type == "cuda" and torch.cuda.is_available():
        held = sum(weights.nbytes * (4 if weights.requires_grad else 1) for weights in model.parameters())
        total = torch.cuda.get_device_properties(args.device).total_memory
        room = max(total - held, total / 4) / 2  # Sharded weights take less than `held`.
    if args.activation_checkpointing:
        room *= _CHECKPOINTING_GAIN
    config = pretrained_in(model).config.get_text_config(decoder=True)
    return max(1, int(room / (_BYTES_PER_UNIT * config.num_hidden_layers * config.hidden_size)))


def summary_tokens(args: SummarizerConfig, source: int, targets: int) -> int:
    """Return what a document and its summaries take of the budget. A frozen encoder keeps no activations."""
    return source // (4 if args.freeze_encoder else 1) + _TARGET_WEIGHT * targets


def step_counts(batches: Sequence[Any], accelerator: Accelerator, otherwise: Any) -> Any:
    """Return what a step's loss is divided by: the batches' `counts`, averaged over the ranks as by DDP."""
    if not batches or not isinstance(batches[0], dict) or "counts" not in batches[0]:
        return otherwise
    own = torch.stack([batch["counts"] for batch in batches]).sum(0)
    return accelerator.reduce(own.to(accelerator.device), "sum").clamp(min=1) / accelerator.num_processes


@dataclass(frozen=True)
class MicroBatchCollator:
    """Makes batches that keep their rows, so that the rows can be collated again in parts."""

    collate: Callable[[Sequence[Any]], Batch]
    tokens: Callable[[Any], int]

    def __call__(self, rows: Sequence[Any]) -> Batch:
        return {**self.collate(rows), "rows": SimpleNamespace(items=rows)}  # Accelerate would search a bare list.


class LossTerms:
    """Sums the logged terms of the loss over this rank's parts. The sums stay on the device until they are taken."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()

    def add(self, terms: Mapping[str, Tensor]) -> None:
        if torch.is_grad_enabled():  # Validation computes the loss too.
            self.sums.update({name: term.detach().float() for name, term in terms.items()})

    def take(self, steps: int = 1) -> dict[str, float]:
        """Return the means over the ranks and over `steps`, and start again from 0. Every rank must call this."""
        numbers = torch.stack(list(map(torch.as_tensor, self.sums.values()))).tolist() if self.sums else []
        shares = distributed.gather_object(dict(zip(self.sums, numbers, strict=True)))
        self.sums.clear()
        return {name: sum(share[name] for share in shares) / len(shares) / steps for name in shares[0]}


def refuse_infinite(logs: Mapping[str, Any], step: int) -> None:
    for name, value in reversed(list(logs.items())):
        if name.startswith("loss") and not math.isfinite(value):
            raise ErosError(
                f"the {name} is {value} by step {step}. Lower learning_rate, do without fp16, or scale rewards down."
            )


class MicroBatches:
    """Accumulates one run's gradients. `step` takes a part, and the counts that the part's loss is divided by."""

    def __init__(self, setup: Setup, collator: Any, accelerator: Accelerator, terms: LossTerms) -> None:
        self.budget = token_budget(setup.args, setup.model)
        self.max_rows = math.inf
        self.collator = collator
        self.accelerator = accelerator
        self.terms = terms
        self.is_sharded = is_sharded(accelerator)
        self._may_recompute = has_frozen_encoder(setup.args) and not self.is_sharded
        self._accumulated: list[tuple[Batch, Any]] = []
        self._terms_before = Counter[str]()
        self._rows_running = 0

    def run(self, model: nn.Module, batch: Batch, counts: Any, step: Callable[[Batch, Any], Any]) -> list[Any]:
        """Add the batch's gradients, and return each part's loss. A GPU that runs out of memory halves the budget."""
        if not self._accumulated:
            self._terms_before = self.terms.sums.copy()
        self._accumulated.append((batch, counts))
        waiting = self._accumulated[-1:]
        is_last = self.accelerator.sync_gradients
        while True:
            try:
                losses = [self._in_parts(model, *pending, step, is_last) for pending in waiting]
                break
            except torch.OutOfMemoryError as error:
                self._halve_budget(error)
            model.zero_grad()  # The gradients hold a part of the pass that failed.
            self.terms.sums = self._terms_before.copy()
            waiting = self._accumulated
        if is_last:
            self._accumulated.clear()
        return losses[-1]

    def _in_parts(self, model: nn.Module, batch: Batch, counts: Any, step: Any, is_last: bool) -> list[Any]:
        self._rows_running = 0
        if "rows" not in batch:
            return [step(batch, counts)]
        rows = batch["rows"].items
        tokens = list(map(self.collator.tokens, rows))
        parts = batches_by_length(tokens, max_tokens=self.budget, max_rows=self.max_rows)
        # Sharding and TRL's loss both need every rank in every pass. A rank with fewer parts adds some of no weight.
        turns = max(distributed.gather_object(len(parts)))
        losses = []
        for turn in range(turns):
            part = parts[turn] if turn < len(parts) else parts[-1][-1:]
            self._rows_running = len(part)
            inputs = dict(batch) if turns == 1 else self.collator.collate([rows[at] for at in part])
            inputs.pop("rows", None)
            self.accelerator.sync_gradients = is_last and turn == turns - 1
            is_long = self._may_recompute and tokens[part[0]] > _LONG_ROW * self.budget
            with (
                nullcontext() if self.is_sharded or turn == turns - 1 else self.accelerator.no_sync(model),
                _activation_checkpointing(pretrained_in(model)) if is_long else nullcontext(),
            ):
                losses.append(step(inputs, counts if turn < len(parts) else counts * math.inf))
        return losses

    def _halve_budget(self, error: Exception) -> None:
        if self._rows_running < 2:
            mend = "Lower max_source_length, or add --activation_checkpointing or --use_peft."
        elif distributed.world_size() > 1 or self.is_sharded:
            mend = f"Several processes cannot repeat a step. Set max_tokens_per_batch to {self.budget // 2}."
        else:
            self.budget = max(1, self.budget // 2)
            log.warning(f"the GPU ran out of memory, so the step is repeated in parts of {self.budget} tokens.")
            return
        raise ErosError(f"the GPU ran out of memory. {mend}") from error


@contextmanager
def _activation_checkpointing(pretrained: Any) -> Iterator[None]:
    if pretrained.is_activation_checkpointing or not pretrained.supports_gradient_checkpointing:
        yield
        return
    pretrained.activation_checkpointing_enable()
    pretrained.disable_input_require_grads()  # Only reentrant checkpointing needs them.
    try:
        yield
    finally:
        pretrained.activation_checkpointing_disable()
