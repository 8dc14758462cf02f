"""Forecasts a run's time and memory from a step or two and one batch of validation, on rows of typical lengths."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from eros import distributed
from eros.data.alignment import align_source
from eros.data.preparation import Prepared, Truncation
from eros.data.prepared_dataset import PreparedDataset
from eros.model.spancopy import SpanCopyModel
from eros.process import peak_memory
from eros.terminal import log, printable
from eros.training.rewards import reward_columns, trial_samples
from eros.training.setup import Setup

TRIAL_ROWS = 8
"""Work that is done once for each row is forecast from this many."""
_TRIAL_STEPS = 2
_LONG_STEP = 20
"""After a first step of this many seconds there is no second, so that the answer comes soon."""
_SAMPLES_SHOWN = 4


class TypicalBatches(Sequence[Prepared]):
    """Stands in for the training rows, and makes each batch of typical ones. A random batch can take twice as long."""

    def __init__(self, rows: PreparedDataset) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: Any) -> Any:
        return self.rows[at]

    def __getitems__(self, places: Sequence[int]) -> list[Prepared]:
        return self.rows.__getitems__(self.rows.typical(len(places)))


class TrialSteps(TrainerCallback):
    """Takes real steps at a learning rate of 0, which need a run's time and memory and change no weight."""

    def __init__(self, setup: Setup) -> None:
        self.cache = setup.model.backbone.state_cache if isinstance(setup.model, SpanCopyModel) else None
        self.state = TrainerState()
        self.began = 0.0
        self.seconds: list[float] = []

    def on_step_begin(self, args: Any, state: TrainerState, *event: Any, optimizer: Any, **kwargs: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = 0.0
        self.state = state
        self.began = self.clock()

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **kwargs: Any) -> None:
        self.seconds.append(self.clock() - self.began)
        is_long = distributed.gather_object(self.seconds[-1] > _LONG_STEP)[0]
        control.should_training_stop = is_long or len(self.seconds) == _TRIAL_STEPS

    def clock(self) -> float:
        """Return the time without that of a frozen encoder, which reads each document only once."""
        return monotonic() - (self.cache.seconds if self.cache else 0)


@contextmanager
def dry_run(trainer: Any, validate: Callable[..., Any]) -> Iterator[None]:
    """Have the trainer's loop take only trial steps, and print a forecast."""
    setup = trainer.setup
    handler = trainer.callback_handler
    callbacks = handler.callbacks
    handler.callbacks = [trial := TrialSteps(setup)]
    if isinstance(rows := trainer.train_dataset, PreparedDataset):
        trainer.train_dataset = TypicalBatches(rows)
    is_summarizer = isinstance(setup.model, SpanCopyModel)
    try:
        yield
        trial.state.global_step -= len(trial.seconds)
        steps = max(0, trial.state.max_steps - trial.state.global_step)
        validating = _validation_seconds(setup, trial, validate, steps) if is_summarizer else 0
    finally:
        handler.callbacks = callbacks
        trainer.train_dataset = rows
    device = setup.args.device
    step = min(trial.seconds, default=0)  # The first step also allocates memory.
    encoding, states = _encoding_cost(setup, trial.cache)
    memory = peak_memory() + states if device.type == "cpu" else torch.accelerator.max_memory_allocated(device)
    with trainer.gatherer.gathered() as model, distributed.synchronized_errors():
        samples = _samples(setup, model.model if setup.policy else model, trial.state) if setup.rewards else []
    total = (trainer.run.lead_time + encoding + steps * step + validating) / 60
    share = f"of which {validating / 60:.0f} are validation" if is_summarizer else "without validation"
    sampled = f" at the end, and {setup.sample_size} of those during the run" if setup.sample_size else ""
    lines = [
        f"rows: {len(setup.train)} to train, {len(setup.validation or ())} to validate{sampled}",
        *(_cuts(setup) if is_summarizer else []),
        f"steps: {steps}, of about {step:.1f} seconds",
        f"time: about {total:.0f} minutes, {share}",
        f"memory: {memory / 2**30:.1f} GB on {device}; a longer batch takes more",
        *samples,
    ]
    if distributed.is_main_process():
        print(*map(printable, lines), sep="\n")
    log.info("That was a dry run: nothing was trained or written.")


def _validation_seconds(setup: Setup, trial: TrialSteps, validate: Callable[..., Any], steps: int) -> float:
    """Return the seconds that all validations take, as forecast from one batch."""
    args = setup.args
    if args.eval_strategy == "no":
        return 0
    trial.state.compute_steps(args, trial.state.max_steps)
    during = args.num_train_epochs if args.eval_strategy == "epoch" else steps / max(1, trial.state.eval_steps)
    times = math.ceil(during) + args.eval_on_start
    rows = times * setup.sample_size + len(setup.validation) if setup.sample_size else times * len(setup.validation)
    size = args.per_device_eval_batch_size * distributed.world_size()
    batch = setup.validation.select(setup.validation.typical(size))
    began = trial.clock()
    validate(batch)
    return (trial.clock() - began) * rows / len(batch)


def _encoding_cost(setup: Setup, cache: Any) -> tuple[float, float]:
    """Return the seconds that a frozen encoder takes for all documents, and the bytes that its cache grows by."""
    if not cache or not cache.states:
        return 0, 0
    rows = [setup.train[at] for at in setup.train.typical(TRIAL_ROWS)]
    tokens = sum(len(row.source.ids) for row in rows) / len(rows) * (len(setup.train) + len(setup.validation or ()))
    factor = tokens / distributed.world_size() / sum(map(len, cache.states.values()))
    size = sum(states.nbytes for states in cache.states.values())
    return cache.seconds * factor, min(size * (factor - 1), cache.room)


def _cuts(setup: Setup) -> list[str]:
    """Return a line for each length limit, with the number of rows that it cuts."""
    model = setup.model
    if setup.is_lazy:
        sources = (align_source(model.vocabulary, example.document, [], model.reading) for example in setup.examples)
        cut = {"source": sum(source.tokens_cut > 0 for source in sources)}
    else:
        parts = ["source"] if setup.rewards else ["source", "target"]
        cut = {part: setup.train.truncation(part, Truncation(part)).cut for part in parts}
    return [f"cut at max_{part}_length {getattr(setup.args, f'max_{part}_length')}: {cut[part]} rows" for part in cut]


def _samples(setup: Setup, model: SpanCopyModel, state: TrainerState) -> list[str]:
    """Return the lines that show a few samples with their rewards."""
    lines = []
    for sample in trial_samples(setup, model, state, _SAMPLES_SHOWN):
        values = {name: sample.columns[name] for name in reward_columns(setup)}
        shown = (f"{name} {'-' if value is None else format(value, '.3g')}" for name, value in values.items())
        lines += [f"sample: {' '.join(sample.summary.split())}", f"  {', '.join(shown)}"]
    return lines
