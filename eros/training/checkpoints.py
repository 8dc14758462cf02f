"""Manages `output_dir`. Checkpoints appear and vanish atomically, and load without running any code of theirs."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from transformers import TrainerState
from transformers.trainer import SCHEDULER_NAME, TRAINER_STATE_NAME

from eros import distributed
from eros.data.files import PARTIAL, check_writable, replacing
from eros.data.run_options import CONFIG_FILE
from eros.locks import holding
from eros.model import folder as files
from eros.model.folder import checkpoint_step, remove
from eros.model.manifest import Manifest, checkpoints_in, is_own, own_entries, record_all, refuse_foreign, write_record
from eros.model.writer import folder_moved
from eros.training.config import RunConfig
from eros.training.migrations import position_fields
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.versioned import read_versioned, write_versioned

T = TypeVar("T")

STATE_FILE = "run_state.json"
FORMAT_VERSION = 2
_LOCK_FILE = ".eros-lock"
_REPLACED = ".replaced-"
_SUPERSEDED = ".superseded"
"""This file marks a checkpoint that its run went back from, to an earlier one."""


@dataclass
class Position:
    """Says where a run stands. Random state needs no saving: each step seeds itself from the seed and its number."""

    processes: int = 0
    train_data: str = ""
    validation_data: str = ""
    """The fingerprints of the two tables."""
    validation_due: bool = False
    """Whether this step's validation has begun, and not ended."""
    timed: bool = False
    """Whether the checkpoint was saved only because much time had passed. The next checkpoint then replaces it."""


def check_output_dir(args: RunConfig, model_is_read: bool) -> None:
    """Refuse, before any long work, a folder that cannot be written or that holds what the run reads."""
    folder = Path(args.output_dir).resolve()
    for name in ["train_file", "validation_file", "data"] + ["model_name_or_path"] * model_is_read:
        value = getattr(args, name, None)
        path = Path(value).expanduser().resolve() if value else None
        if path and (path == folder or any(path.is_relative_to(old) for old in _run_files(folder))):
            raise ErosError(f"output_dir {args.output_dir} holds {name}, which the run would replace. Choose another.")
    check_writable(Path(args.output_dir, files.METRICS_FILE))


def find_checkpoint(args: RunConfig, wanted: str | Path | bool | None) -> Path | None:
    """Return the checkpoint that a value of `resume_from_checkpoint` names, or None to start anew."""
    word = str(wanted or False).lower()
    if word == "false":
        return None
    is_latest = word in ("last", "true", "auto")
    folder = Path(args.output_dir if is_latest else str(wanted)).expanduser()
    _recover(folder)
    if (is_latest and _ended_unsaved(folder)) or (word == "auto" and not _run_files(folder)):
        return None
    checkpoint = [folder, *(path for path in _oldest_first(folder) if (path / TRAINER_STATE_NAME).exists())][-1]
    for name in (TRAINER_STATE_NAME, SCHEDULER_NAME):
        if not (checkpoint / name).is_file():
            raise ErosError(
                f"resume_from_checkpoint: {checkpoint} has no {name}. Name a complete checkpoint-STEP folder; or, "
                "to start a new run from a model, give it as model_name_or_path."
            )
    return checkpoint


def files_to_replace(args: RunConfig, checkpoint: Path | None, resuming: bool) -> list[Path]:
    """Return the files of another run in `output_dir`. Raise ErosError unless the user asked to replace them."""
    folder = Path(args.output_dir)
    resumes_here = checkpoint is not None and checkpoint.resolve().parent == folder.resolve()
    first_step = (checkpoint_step(checkpoint.resolve()) or 0) + 1 if checkpoint and resumes_here else 0
    steps = {path.name: checkpoint_step(path) for path in folder.glob("checkpoint-*")}
    to_come = [name for name, step in steps.items() if step is not None and step >= first_step]
    refuse_foreign(folder, [*files.MODEL_NAMES, *files.RUN_FILES, *to_come])
    old = [] if resumes_here else _run_files(folder)
    kept = [path.name for path in old if path.name != files.DATA_FILE and (path.is_dir() or path.stat().st_size)]
    if kept and not args.overwrite_output_dir and not (resuming and _ended_unsaved(folder)):
        raise ErosError(
            f"output_dir {folder} already holds {kept[0]}. Choose another folder, go on with that run "
            "(--resume_from_checkpoint last), or replace it (--overwrite_output_dir)."
        )
    return old


@contextmanager
def locked(args: RunConfig) -> Iterator[None]:
    """Keep a second run out of `output_dir`. A folder that was made only for the lock is removed again."""
    folder = Path(args.output_dir)
    is_new = not folder.exists()
    taken = f"another run is using output_dir {folder}. Stop it, or choose another."
    try:
        with ExitStack() as stack:
            with distributed.synchronized_errors():
                if distributed.is_main_process() and not args.dry_run:
                    stack.enter_context(holding(folder / _LOCK_FILE, taken))
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def claim_output_dir(folder: Path, resumed: Path | None, replaced: list[Path]) -> None:
    """Remove what the run replaces, and mark the run as unfinished. Call this when every check has passed."""
    replace(Manifest.read(folder), unfinished=True).write(folder)
    for path in [*replaced, folder / files.RESULTS_FILE, *folder.glob(f"{PARTIAL}*")]:
        remove(path)
    if resumed and resumed.resolve().parent == folder.resolve():
        (resumed / _SUPERSEDED).unlink(missing_ok=True)
        for path in checkpoints_in(folder):  # `last` then means the latest of this try, and not of an earlier one.
            if (checkpoint_step(path) or 0) > (checkpoint_step(resumed.resolve()) or 0):
                write_record(path, _SUPERSEDED, b"")


@contextmanager
def new_checkpoint(folder: Path, state: TrainerState, position: Position) -> Iterator[Path]:
    """Yield a scratch folder, which becomes the step's checkpoint once it is on the disk. Every rank must enter."""
    checkpoint = folder / f"checkpoint-{state.global_step}"
    scratch = checkpoint
    with ExitStack() as stack:
        with explaining_failures(checkpoint):
            if distributed.is_main_process():
                refuse_foreign(folder, [checkpoint.name, _REPLACED + checkpoint.name])
                stack.callback(_recover, folder)
                if checkpoint.exists():
                    checkpoint.rename(folder / (_REPLACED + checkpoint.name))
                scratch = stack.enter_context(replacing(checkpoint, folder=True))
        yield distributed.gather_object(scratch)[0]
        with explaining_failures(checkpoint):
            if distributed.is_main_process():
                write_versioned(scratch / STATE_FILE, FORMAT_VERSION, asdict(position))
                state.save_to_json(str(scratch / TRAINER_STATE_NAME))
                record_all(scratch, Manifest.read(scratch).model)
                stack.close()
                folder_moved(scratch, checkpoint)


@contextmanager
def explaining_failures(folder: Path) -> Iterator[None]:
    """Raise on every rank one clear error if writing fails. For a full disk, each library has an error of its own."""
    advice = "Earlier checkpoints are intact. If the disk is full, free space and use --resume_from_checkpoint last."
    with distributed.synchronized_errors(), as_eros_error(f"cannot write {folder}", advice, Exception):
        yield


def prune(args: RunConfig, state: TrainerState) -> None:
    """Delete the earlier timed checkpoints, and the oldest beyond `save_total_limit`.

    The starting model's, the best and the latest stay, and so does a checkpoint that a user has added files to.
    """
    found = [path for path in _oldest_first(Path(args.output_dir)) if checkpoint_step(path)]
    spare = [path for path in found[:-1] if checkpoint_step(path) != state.best_global_step]
    timed = [path for path in spare if read_position(path).timed]
    excess = max(0, len(found) - len(timed) - (args.save_total_limit or len(found)))
    for path in filter(is_own, timed + [path for path in spare if path not in timed][:excess]):
        _delete(path)


def read_position(checkpoint: Path) -> Position:
    if not (checkpoint / STATE_FILE).exists():
        return Position()
    return read_state(checkpoint, STATE_FILE, FORMAT_VERSION, lambda **stored: Position(**position_fields(stored)))


def read_state(checkpoint: Path, name: str, newest: int, record: Callable[..., T]) -> T:
    with _explaining_damage(checkpoint / name):
        return record(**read_versioned(checkpoint / name, newest))


def check_resumable(checkpoint: Path, under_deepspeed: bool) -> None:
    """DeepSpeed keeps its optimizer in files of its own. Every other run has one `optimizer.pt`."""
    with _explaining_damage(checkpoint / TRAINER_STATE_NAME):
        TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
    if any(checkpoint.glob("global_step*")) != under_deepspeed:
        kind = "without DeepSpeed, as under fsdp.yaml" if under_deepspeed else "under DeepSpeed, on as many processes"
        raise ErosError(f"{checkpoint} resumes only {kind}. Or start a new run with it as model_name_or_path.")


def load_part(checkpoint: Path, name: str, load: Callable[[dict[str, Any]], object]) -> None:
    """Call `load` with the state dict in the file `name`, such as the optimizer's."""
    with _explaining_damage(checkpoint / name):
        load(torch.load(checkpoint / name, map_location="cpu", weights_only=True))


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    problem = f"{path}: it is damaged, or does not fit this run"
    advice = "Resume from another checkpoint, or give the options of its run_config.yaml."
    with as_eros_error(problem, advice, OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError):
        try:
            yield
        except pickle.UnpicklingError as error:  # torch's own message suggests switching the safeguard off.
            raise ValueError("it holds more than tensors") from error


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(checkpoints_in(folder), key=lambda path: (not (path / _SUPERSEDED).exists(), checkpoint_step(path)))


def _recover(folder: Path) -> None:
    """Delete each checkpoint that has made way for a successor, or bring it back if the successor never came."""
    for old in filter(is_own, folder.glob(f"{_REPLACED}checkpoint-*")):
        checkpoint = old.with_name(old.name.removeprefix(_REPLACED))
        with suppress(OSError):  # Another rank was first.
            if checkpoint.exists():
                _delete(old)
            else:
                old.rename(checkpoint)


def _delete(checkpoint: Path) -> None:
    """Renaming is atomic, and deleting is not."""
    remove(checkpoint.rename(checkpoint.with_name(PARTIAL + checkpoint.name)))


def _ended_unsaved(folder: Path) -> bool:
    """Return whether the folder holds a run that was killed before its first checkpoint, and so only logs."""
    logs = (files.METRICS_FILE, files.SAMPLES_FILE, files.DATA_FILE)
    return (folder / CONFIG_FILE).exists() and all(path.name in logs for path in _run_files(folder))


def _run_files(folder: Path) -> list[Path]:
    manifest = Manifest.read(folder)
    found = [*own_entries(folder, manifest.model | manifest.records), *checkpoints_in(folder)]
    return [path for path in found if path.name != CONFIG_FILE]
