"""What `output_dir` may hold before a run, and which checkpoint a run resumes from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from transformers.trainer import SCHEDULER_NAME, TRAINER_STATE_NAME

from eros import distributed
from eros.data.files import PARTIAL, check_writable
from eros.data.run_options import CONFIG_FILE
from eros.locks import holding
from eros.model.folder import (
    DATA_FILE,
    METRICS_FILE,
    MODEL_NAMES,
    RUN_FILES,
    SAMPLES_FILE,
    checkpoint_step,
    matching,
    remove,
)
from eros.model.manifest import Manifest, checkpoints_in, own_entries, refuse_foreign
from eros.training.checkpoints import oldest_first, recover
from eros.training.config import RunConfig
from eros_extraction.errors import ErosError

_LOCK_FILE = ".eros-lock"


def check_output_dir(args: RunConfig, model_is_read: bool) -> None:
    """Refuse, before any long work, a folder that cannot be written or that holds what the run reads."""
    folder = Path(args.output_dir).resolve()
    for name in ["train_file", "validation_file"] + ["model_name_or_path"] * model_is_read:
        value = getattr(args, name)
        path = Path(value).expanduser().resolve() if value else None
        if path and (path == folder or any(path.is_relative_to(old) for old in _run_files(folder))):
            raise ErosError(f"output_dir {args.output_dir} holds {name}, which the run would replace. Choose another.")
    check_writable(Path(args.output_dir, METRICS_FILE))


@contextmanager
def locked(args: RunConfig) -> Iterator[None]:
    """Keeps a second run out of `output_dir`."""
    folder = Path(args.output_dir)
    with ExitStack() as stack:
        with distributed.synchronized_errors():
            if distributed.is_main_process() and not args.dry_run:
                if not folder.exists():
                    stack.callback(_remove_if_empty, folder)
                taken = f"another run is using output_dir {folder}. Stop it, or choose another."
                stack.enter_context(holding(folder / _LOCK_FILE, taken))
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def plan_start(args: RunConfig, wanted: str | Path | bool | None) -> tuple[Path | None, list[Path]]:
    """The checkpoint to resume from, if any, and the files in `output_dir` that the run replaces."""
    resuming = bool(wanted) and str(wanted).lower() != "false"
    checkpoint = _find_checkpoint(args, str(wanted)) if resuming else None
    return checkpoint, _files_to_replace(args, checkpoint, resuming)


def _find_checkpoint(args: RunConfig, wanted: str) -> Path | None:
    own = wanted.lower() in ("last", "true", "auto")
    folder = Path(args.output_dir if own else wanted).expanduser()
    recover(folder)
    if (own and _ended_unsaved(folder)) or (wanted.lower() == "auto" and not _run_files(folder)):
        return None
    checkpoint = [folder, *(path for path in oldest_first(folder) if (path / TRAINER_STATE_NAME).exists())][-1]
    for name in (TRAINER_STATE_NAME, SCHEDULER_NAME):
        if not (checkpoint / name).is_file():
            raise ErosError(
                f"resume_from_checkpoint: {checkpoint} has no {name}. Name a whole checkpoint-STEP folder; or, "
                "to start a new run from a model, give it as model_name_or_path."
            )
    return checkpoint


def _files_to_replace(args: RunConfig, checkpoint: Path | None, resuming: bool) -> list[Path]:
    """The files of another run in `output_dir`. Raises ErosError unless the user asked to replace them."""
    folder = Path(args.output_dir)
    resumes_here = checkpoint is not None and checkpoint.resolve().parent == folder.resolve()
    done = (checkpoint_step(checkpoint.resolve()) or 0) if checkpoint and resumes_here else 0
    to_come = [path.name for path in matching(folder, ["checkpoint-*"]) if (checkpoint_step(path) or 0) > done]
    refuse_foreign(folder, [*MODEL_NAMES, *RUN_FILES, *to_come])
    if resumes_here:
        return []
    old = _run_files(folder)
    if resuming and _ended_unsaved(folder):
        return old
    kept = [path.name for path in old if path.is_dir() or path.stat().st_size]
    if kept and not args.overwrite_output_dir:
        raise ErosError(
            f"output_dir {folder} already holds {kept[0]}. Choose another folder, go on with that run "
            "(--resume_from_checkpoint last), or replace it (--overwrite_output_dir)."
        )
    return old


def claim_output_dir(args: RunConfig, replaced: list[Path]) -> None:
    """Call it when every check has passed, and training is about to start."""
    (folder := Path(args.output_dir)).mkdir(parents=True, exist_ok=True)
    replace(Manifest.read(folder), unfinished=True).write(folder)
    for path in [*replaced, *folder.glob(f"{PARTIAL}*")]:
        remove(path)


def _ended_unsaved(folder: Path) -> bool:
    """Whether it holds a run that was killed before its first checkpoint, and so only logs."""
    logs = (METRICS_FILE, SAMPLES_FILE, DATA_FILE)
    return (folder / CONFIG_FILE).exists() and all(path.name in logs for path in _run_files(folder))


def _run_files(folder: Path) -> list[Path]:
    manifest = Manifest.read(folder)
    found = [*own_entries(folder, manifest.model | manifest.records), *checkpoints_in(folder)]
    return [path for path in found if path.name != CONFIG_FILE]
