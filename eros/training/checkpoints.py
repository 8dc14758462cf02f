"""Checkpoints appear and vanish whole, and load without running any code of theirs."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from eros import distributed
from eros.data.files import PARTIAL
from eros.model.folder import checkpoint_step, remove
from eros.model.manifest import MANIFEST_FILE, Manifest, checkpoints_in, is_own, refuse_foreign, stamps, write_record
from eros.model.writer import folder_moved
from eros.terminal import log
from eros_extraction.errors import ErosError, first_line
from eros_extraction.versioned import read_versioned, write_versioned

STATE_FILE = "run_state.json"
FORMAT_VERSION = 1
_REPLACED = ".replaced-"
_SUPERSEDED = ".superseded"
"""Marks a checkpoint that its run went back from, to an earlier one."""
TIMED = ".timed"
"""Marks a checkpoint that was saved only because much time had passed. The next checkpoint takes its place."""


@dataclass
class Position:
    """Where a run stands. Random state needs no saving: each step seeds itself from the seed and its number."""

    rows: int = 0
    """How many have been trained on, over all epochs and ranks."""
    rows_per_step: int = 0
    seed: int = 0
    train_data: str = ""
    validation_data: str = ""
    """Fingerprints of the two."""
    validation_due: bool = False
    """Whether a signal cut this step's validation short."""


@contextmanager
def writing_checkpoint(folder: Path) -> Iterator[Path]:
    """A scratch folder that takes the name `folder` once all in it is on the disk. Every rank must enter."""
    scratch = folder.with_name(PARTIAL + folder.name)
    writes = distributed.is_main_process()
    try:
        with failures_explained(folder):
            if writes:
                refuse_foreign(folder.parent, [folder.name, _REPLACED + folder.name])
                remove(scratch)
                scratch.mkdir(parents=True)
        yield scratch
        with failures_explained(folder):
            if writes:
                _publish(scratch, folder)
    finally:
        if writes:
            remove(scratch)


def _publish(scratch: Path, folder: Path) -> None:
    model = Manifest.read(scratch).model
    records = {name: stamp for name, stamp in stamps(scratch, [scratch]).items() if name not in (*model, MANIFEST_FILE)}
    Manifest(model, records).write(scratch)
    for path in [*scratch.rglob("*"), scratch]:
        _flush(path)
    old = _set_aside(folder, _REPLACED)
    scratch.rename(folder)
    _flush(folder.parent)
    folder_moved(scratch, folder)
    remove(_set_aside(old, PARTIAL))


@contextmanager
def failures_explained(folder: Path) -> Iterator[None]:
    """Around writing, on every rank. For a full disk, each library raises an error of its own."""
    with distributed.synchronized_errors():
        try:
            yield
        except ErosError:
            raise
        except Exception as error:
            raise ErosError(
                f"cannot write {folder} ({first_line(error)}). Earlier checkpoints are whole. If the disk is full, "
                "free some space, and go on with --resume_from_checkpoint last."
            ) from error


def save_parts(folder: Path, parts: Mapping[str, Any], position: Position, state: TrainerState) -> None:
    """`parts` are the state dicts of the optimizer and its like, by file name."""
    for name, part in parts.items():
        torch.save(part, folder / name)
    write_versioned(folder / STATE_FILE, FORMAT_VERSION, asdict(position))
    state.save_to_json(str(folder / TRAINER_STATE_NAME))


def recover(folder: Path) -> None:
    """Bring back a checkpoint that a kill caught between making way for its successor and that taking its name."""
    for old in filter(is_own, folder.glob(f"{_REPLACED}checkpoint-*")):
        with suppress(OSError):  # The successor is there, or another rank was first.
            old.rename(old.with_name(old.name.removeprefix(_REPLACED)))


def oldest_first(folder: Path) -> list[Path]:
    """The checkpoints that eros wrote there."""
    return sorted(checkpoints_in(folder), key=lambda path: (not (path / _SUPERSEDED).exists(), checkpoint_step(path)))


def mark_superseded(folder: Path, resumed: Path) -> None:
    """So that `last` means the latest of the run as it goes on from `resumed`, and not of an earlier try."""
    found = checkpoints_in(folder)
    if any(path.samefile(resumed) for path in found):
        for path in found:
            if path.samefile(resumed):
                (path / _SUPERSEDED).unlink(missing_ok=True)
            elif (checkpoint_step(path) or 0) > (checkpoint_step(resumed.resolve()) or 0):
                write_record(path, _SUPERSEDED, b"")


def prune(folder: Path, limit: int | None, best: str | None) -> None:
    """Delete the earlier timed checkpoints, and the oldest beyond `limit`.

    The best and the latest stay, and so does a checkpoint that a user has added files to.
    """
    found = oldest_first(folder)
    spare = [path for path in found[:-1] if not best or path.name != Path(best).name]
    timed = [path for path in spare if (path / TIMED).exists()]
    excess = max(0, len(found) - len(timed) - (limit or len(found)))
    for path in filter(is_own, timed + [path for path in spare if path not in timed][:excess]):
        remove(_set_aside(path, PARTIAL))


def read_position(folder: Path) -> Position | None:
    """None for a checkpoint without the file, whose position follows from its step."""
    with _resumable(folder, STATE_FILE):
        return (
            Position(**read_versioned(folder / STATE_FILE, FORMAT_VERSION)) if (folder / STATE_FILE).exists() else None
        )


def warn_of_changes(earlier: Position, now: Position, state: TrainerState) -> None:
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
            f"since the checkpoint, which had seen {earlier.rows} rows, {'; and '.join(changed)}. The run goes on from "
            f"step {state.global_step}, with its weights, optimizer and schedule, but will differ from an unbroken one."
        )
    if earlier.validation_data != now.validation_data and state.best_global_step:
        log.warning("the validation data has changed, so the best checkpoint is chosen from here on.")
        state.best_metric = state.best_global_step = state.best_model_checkpoint = None
        state.log_history = [logs for logs in state.log_history if "eval_rows" not in logs]


def check_resumable(folder: Path, under_deepspeed: bool) -> None:
    """DeepSpeed keeps its optimizer in files of its own. Every other run has one `optimizer.pt`."""
    with _resumable(folder, TRAINER_STATE_NAME):
        TrainerState.load_from_json(str(folder / TRAINER_STATE_NAME))
    if any(folder.glob("global_step*")) != under_deepspeed:
        kind = "without DeepSpeed, as under fsdp.yaml" if under_deepspeed else "under DeepSpeed, on as many processes"
        raise ErosError(f"{folder} resumes only {kind}. Or start a new run with it as model_name_or_path.")


def load_part(folder: Path, name: str, load: Callable[[dict[str, Any]], object]) -> None:
    """Give `load` the state dict of the optimizer or its like."""
    with _resumable(folder, name):
        load(torch.load(folder / name, map_location="cpu", weights_only=True))


@contextmanager
def _resumable(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except ErosError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        # torch's own message suggests switching the safeguard off.
        why = "it holds more than tensors" if isinstance(error, pickle.UnpicklingError) else first_line(error)
        raise ErosError(
            f"{folder / name}: it is damaged, or does not fit this run ({why}). Resume from another checkpoint, "
            "or give the options of its run_config.yaml."
        ) from error


def _set_aside(folder: Path, prefix: str) -> Path:
    """Renaming is atomic, and deleting is not."""
    old = folder.with_name(prefix + folder.name)
    remove(old)
    return folder.rename(old) if folder.exists() else old


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
