"""What every kind of training does at its start and its end."""

import math
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import torch
from transformers import IntervalStrategy, TrainerCallback, TrainerState
from transformers.integrations import get_reporting_integration_callbacks

from eros import distributed
from eros.evaluation.metrics import Scores
from eros.extraction.errors import ErosError, first_line
from eros.stopping import Signals
from eros.terminal import log
from eros.training import hub, records
from eros.training.callbacks import KeepBest, MetricsFile, Progress, best_metric_name, validations
from eros.training.checkpoints import Position, read_state
from eros.training.config import RunConfig
from eros.training.inputs import Rows, read_tables
from eros.training.launcher import check_launch, sharding
from eros.training.run_folder import check_output_dir, claim_output_dir, plan_start


class Run(ABC):
    """Checks the options and the output folder, and reads the tables. A subclass sets the two below.

    `args` is a copy, with its open options resolved. `given` is the model that was passed in Python, if any.
    """

    model: Any
    fingerprints: tuple[str, str]
    """Of the training data and of the validation data."""

    def __init__(self, stage: str, args: RunConfig, given: Any, datasets: tuple[Rows | None, Rows | None]) -> None:
        self.stage, self.args = stage, copy(args)
        args, self.folder = self.args, Path(args.output_dir)
        if isinstance(given, str | Path):
            args.model_name_or_path = str(given)
        elif given is not None:
            args.model_name_or_path = getattr(given, "backbone", given).name_or_path or "a model in memory"
        # The engine does the mixing, so the Accelerator that `Trainer` makes must not.
        self.precision, args.mixed_precision = args.mixed_precision, "no"
        _check_launch(args, self.precision)
        check_output_dir(args, model_is_read=isinstance(given, str | Path | None))
        # Or `Trainer` would make a repository of its own, before any check.
        self.pushes, args.push_to_hub = args.push_to_hub, False
        self.tables = read_tables(args, *datasets)
        self._resolve_validation()
        self.keep_best, self.signals = KeepBest(), Signals()

    @abstractmethod
    def write_model(self, folder: Path) -> None: ...

    @abstractmethod
    def load_weights(self, folder: Path) -> None:
        """Put a checkpoint's weights into `model`, which an optimizer may already hold."""

    @abstractmethod
    def card(self) -> records.Card: ...

    def callbacks(self, shown: Sequence[str]) -> list[TrainerCallback]:
        return [MetricsFile(), self.keep_best, Progress(shown)]

    def check_best_metric(self, known: Sequence[str]) -> None:
        if self.tables[1] and best_metric_name(self.args).removeprefix("eval_") not in known:
            raise ErosError(
                f"metric_for_best_model is {self.args.metric_for_best_model!r}. Set it to one of {', '.join(known)}."
            )

    def checkpoint_to_resume(self, wanted: str | Path | bool | None) -> Path | None:
        """Also refuses an `output_dir` that holds another run."""
        wanted = self.args.resume_from_checkpoint if wanted is None else wanted
        checkpoint, self._replaced = plan_start(self.args, wanted)
        if self._replaced and not checkpoint and not self.args.overwrite_output_dir and wanted:
            log.warning(f"the run in {self.folder} ended before its first checkpoint, so it starts again.")
        return checkpoint

    def note_changes(self, earlier: Position, now: Position, state: TrainerState) -> None:
        """A run can go on with other data, batches or ranks. It is then no longer the run that would have been."""
        changes = {
            "the training data has changed": earlier.train_data != now.train_data,
            f"a step takes {now.rows_per_step} rows over all ranks, not {earlier.rows_per_step}": (
                earlier.rows_per_step != now.rows_per_step
            ),
            f"the seed is {now.seed}, not {earlier.seed}": earlier.seed != now.seed,
        }
        if changed := [change for change, holds in changes.items() if holds]:
            log.warning(
                f"since the checkpoint, {'; and '.join(changed)}. The run goes on after {now.rows} rows, with its "
                "weights, optimizer and schedule, but will differ from an unbroken one."
            )
        if earlier.validation_data != now.validation_data and state.best_global_step:
            log.warning("the validation data has changed, so the best checkpoint is chosen from here on.")
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None
            state.log_history = [logs for logs in state.log_history if "eval_rows" not in logs]

    def begin(self, checkpoint: Path | None) -> None:
        args, model = self.args, self.model
        self.keep_best.resumed_from = checkpoint
        self.first_step = read_state(checkpoint).global_step if checkpoint else 0
        if distributed.is_main_process():
            if self.pushes:  # A missing token should show now, and not after days.
                hub.make_repository(self._repository, args.hub_private_repo)
            claim_output_dir(args, self._replaced)
            records.write_config(self.folder, args)
            records.drop_samples_after(self.folder, self.first_step)
        sizes = [(weights.numel(), weights.requires_grad) for weights in model.parameters()]
        trained, total = sum(size for size, learns in sizes if learns), sum(size for size, _ in sizes)
        where = f"{torch.get_num_threads()} CPU threads" if args.device.type == "cpu" else args.device
        if distributed.world_size() > 1:
            where = f"{distributed.world_size()} processes ({sharding() or 'ddp'}), the first on {where}"
        log.info(f"{self.stage} on {where}: {trained / 1e6:.1f}M of {total / 1e6:.1f}M weights are trained.")
        self.started = time.monotonic()

    def best_checkpoint(self, state: TrainerState) -> Path | None:
        """The checkpoint to go back to at the end, unless the last step is the one to keep."""
        wanted = self.args.load_best_model_at_end and state.best_global_step not in (None, state.global_step)
        return Path(state.best_model_checkpoint) if wanted else None

    def save(self, folder: Path, state: TrainerState) -> None:
        scores = validations(state).get(self._step_of_weights(state), {})
        self.write_model(folder)
        records.write_config(folder, self.args)
        records.write_card(folder, self.card(), self.args, self.stage, scores)

    def finish(self, state: TrainerState) -> dict[str, Any]:
        """Call it when the model is saved. Returns what `eval_results.json` holds."""
        step, history = self._step_of_weights(state), validations(state)
        results = {"step": step, "start": history.get(0), "saved": history.get(step)}
        minutes = (time.monotonic() - self.started) / 60
        log.info(f"Saved the model of step {step} in {self.folder}, after {minutes:.1f} minutes of training.")
        if history and distributed.is_main_process():
            records.write_results(self.folder, results)
        distributed.gather_object(None)  # So that a next stage, on any rank, finds all the files.
        if self.pushes and distributed.is_main_process():
            hub.push(self.folder, self._repository, self.args.hub_private_repo)
        return results

    def push(self, state: TrainerState, commit_message: str | None = None) -> str:
        """Upload the model as it stands. Returns the repository's address."""
        with tempfile.TemporaryDirectory() as scratch:
            self.save(Path(scratch), state)
            return hub.push(Path(scratch), self._repository, self.args.hub_private_repo, commit_message)

    @property
    def _repository(self) -> str:
        return self.args.hub_model_id or self.folder.resolve().name

    def _step_of_weights(self, state: TrainerState) -> int:
        went_back = not self.keep_best.training and self.best_checkpoint(state)
        return state.best_global_step if went_back else state.global_step

    def _resolve_validation(self) -> None:
        args = self.args
        args.eval_strategy = IntervalStrategy(args.eval_strategy or ("steps" if self.tables[1] else "no"))
        if not self.tables[1]:
            args.eval_on_start = False
            if args.eval_strategy != "no":
                raise ErosError("eval_strategy needs validation data. Give validation_file, or leave it out.")
        if args.eval_strategy == "no" and (args.early_stopping_patience or args.save_strategy == "best"):
            name = "early_stopping_patience" if args.early_stopping_patience else "save_strategy best"
            log.warning(f"{name} has no effect without validation. Give validation_file.")


def prefixed(scores: Scores, prefix: str) -> tuple[dict[str, float], dict[str, float]]:
    """The scores to log, which leave out those that no row has; and all of them, with NaN for those."""
    complete = {f"{prefix}_{name}": math.nan if value is None else value for name, value in scores.items()}
    return {name: value for name, value in complete.items() if not math.isnan(value)}, complete


def _check_launch(args: RunConfig, precision: str) -> None:
    check_launch(args.optim.value, precision)
    distributed.connect(args.ddp_timeout)
    args._n_gpu = min(args.n_gpu, 1)  # Or Trainer would spread a batch over every GPU, by DataParallel.
    try:
        for tracker in get_reporting_integration_callbacks(args.report_to):
            tracker()
    except (ValueError, RuntimeError, ImportError) as error:
        raise ErosError(f"report_to: {first_line(error)}.") from error
