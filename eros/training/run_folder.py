"""What `output_dir` may hold before a run, and which checkpoint a run resumes from."""

from pathlib import Path

from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME

from eros.data.files import check_writable
from eros.extraction.errors import ErosError
from eros.model.saving import MODEL_PATTERNS, PARTIAL, remove
from eros.training.checkpoints import recover
from eros.training.config import RunConfig

METRICS_FILE = "metrics.jsonl"
SAMPLES_FILE = "samples.jsonl"
RESULTS_FILE = "eval_results.json"
CONFIG_FILE = "run_config.yaml"
CARD_FILE = "README.md"
VALUE_HEAD_FILE = "value_head.safetensors"

_CHECKPOINTS = "checkpoint-[0-9]*"
_RUN_PATTERNS = (*MODEL_PATTERNS, _CHECKPOINTS, METRICS_FILE, SAMPLES_FILE, RESULTS_FILE, CARD_FILE, VALUE_HEAD_FILE)


def check_output_dir(args: RunConfig, model_is_read: bool) -> None:
    """Refuse, before any long work, a folder that cannot be written or that holds what the run reads."""
    folder = Path(args.output_dir).resolve()
    for name in ["train_file", "validation_file"] + ["model_name_or_path"] * model_is_read:
        value = getattr(args, name)
        path = Path(value).expanduser().resolve() if value else None
        if path and (path == folder or any(path.is_relative_to(old) for old in _run_files(folder))):
            raise ErosError(f"output_dir {args.output_dir} holds {name}, which the run would replace. Choose another.")
    check_writable(Path(args.output_dir, METRICS_FILE))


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
    whole = [path.parent for path in folder.glob(f"{_CHECKPOINTS}/{TRAINER_STATE_NAME}")]
    checkpoint = max(whole, key=lambda path: (len(path.name), path.name), default=folder)
    for name in (TRAINER_STATE_NAME, OPTIMIZER_NAME, SCHEDULER_NAME):
        if not (checkpoint / name).is_file():
            raise ErosError(
                f"resume_from_checkpoint: {checkpoint} has no {name}. Name a whole checkpoint-STEP folder; or, "
                "to start a new run from a model, give it as model_name_or_path."
            )
    return checkpoint


def _files_to_replace(args: RunConfig, checkpoint: Path | None, resuming: bool) -> list[Path]:
    """The files of another run in `output_dir`. Raises ErosError unless the user asked to replace them."""
    folder = Path(args.output_dir)
    if checkpoint is not None and checkpoint.resolve().parent == folder.resolve():
        return []
    old = _run_files(folder)
    if resuming and _ended_unsaved(folder):
        return old
    kept = [path.name for path in old if path.is_dir() or path.stat().st_size]
    if kept and not (folder / CONFIG_FILE).exists():
        raise ErosError(f"output_dir {folder} already holds {kept[0]}, which is not from a run. Choose another folder.")
    if kept and not args.overwrite_output_dir:
        raise ErosError(
            f"output_dir {folder} already holds {kept[0]}. Choose another folder, go on with that run "
            "(--resume_from_checkpoint last), or replace it (--overwrite_output_dir)."
        )
    return old


def claim_output_dir(args: RunConfig, replaced: list[Path]) -> None:
    """Call it when every check has passed, and training is about to start."""
    for path in [*replaced, *Path(args.output_dir).glob(f"{PARTIAL}*")]:
        remove(path)
    Path(args.output_dir).mkdir(parents=True, exist_ok=True)


def _ended_unsaved(folder: Path) -> bool:
    """Whether it holds a run that was killed before its first checkpoint, and so only logs."""
    logs = (METRICS_FILE, SAMPLES_FILE)
    return (folder / CONFIG_FILE).exists() and all(path.name in logs for path in _run_files(folder))


def _run_files(folder: Path) -> list[Path]:
    return [path for pattern in _RUN_PATTERNS for path in sorted(folder.glob(pattern))]
