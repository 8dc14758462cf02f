"""The files of a model's or a run's folder, and the one rule for them: eros replaces or deletes only what it wrote.

A name alone proves nothing. A file is eros's if the folder's own records account for it.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eros.data.run_options import CONFIG_FILE
from eros.model.settings import PICKER_FILE, SETTINGS_FILE
from eros.model.stored_extractor import stored_subfolders
from eros_extraction.eepd import storage as eepd
from eros_extraction.errors import ErosError
from eros_rewards.claims import entailment

HEAD_FILE = "copy_head.safetensors"
ADAPTER_FILE = "adapter_model.safetensors"
UNMERGED_FILE = "model_adapter.safetensors"
BASE_FOLDER = "base"
EXPORT_FOLDER = "ctranslate2"
METRICS_FILE = "metrics.jsonl"
SAMPLES_FILE = "samples.jsonl"
RESULTS_FILE = "eval_results.json"
CARD_FILE = "README.md"
VALUE_HEAD_FILE = "value_head.safetensors"
PARTIAL = ".partial-"
"""Begins the name of a folder that is being written or deleted."""

SETTINGS_FILES = (SETTINGS_FILE, eepd.SETTINGS_FILE, entailment.SETTINGS_FILE)
_WEIGHTS = (HEAD_FILE, PICKER_FILE, eepd.HEAD_FILE, ADAPTER_FILE, UNMERGED_FILE, "model.safetensors")
_SHARDS = ("model-*-of-*.safetensors", "model.safetensors.index.json")
_CONFIGS = ("adapter_config.json", "config.json", "generation_config.json")
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
MODEL_PATTERNS = (*SETTINGS_FILES, *_WEIGHTS, *_SHARDS, *_CONFIGS, *_TOKENIZER, *PROCESSOR_FILES)
"""The files that make a folder a model. Another model's must not stay beside them."""
RUN_FILES = (METRICS_FILE, SAMPLES_FILE, RESULTS_FILE, VALUE_HEAD_FILE, CARD_FILE, CONFIG_FILE)
EXPORT_TITLE = "A summarizer, exported by eros"

_CARD_MARKS = ("\nlibrary_name: eros\n", f"\n# {EXPORT_TITLE}\n")
_CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")
_CHANGING = ".eros-changing"
"""Lists eros's files while their records are being replaced, in case of a kill."""


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Broken links too."""
    there = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for pattern in patterns for path in there if path.match(pattern)]


def checkpoint_step(path: Path) -> int | None:
    """None for a name that no run gives, such as `checkpoint-2-backup`."""
    return int(found[1]) if (found := _CHECKPOINT.fullmatch(path.name)) else None


def own_model_files(folder: Path) -> list[Path]:
    """The settings file comes first."""
    names = []
    if matching(folder, SETTINGS_FILES):
        names += [*MODEL_PATTERNS, *[BASE_FOLDER] * (folder / ADAPTER_FILE).exists(), *stored_subfolders(folder)]
        names += [EXPORT_FOLDER] * (folder / EXPORT_FOLDER / SETTINGS_FILE).exists()
    with suppress(FileNotFoundError, NotADirectoryError):
        names += (folder / _CHANGING).read_text(encoding="utf-8").split()
    return list(dict.fromkeys(matching(folder, names)))


def numbered_checkpoints(folder: Path) -> list[Path]:
    """All that have a name which a run gives, whoever wrote them."""
    return [path for path in matching(folder, ["checkpoint-*"]) if checkpoint_step(path) is not None]


def own_checkpoints(folder: Path) -> list[Path]:
    return [path for path in numbered_checkpoints(folder) if matching(path, SETTINGS_FILES)]


def own_files(folder: Path) -> list[Path]:
    """Its model, checkpoints and records."""
    records = list(RUN_FILES) if _has(folder / CONFIG_FILE, "head_learning_rate:", "lora_alpha:") else []
    records = [name for name in records if name != CARD_FILE]
    card = [CARD_FILE] * any(_has(folder / CARD_FILE, mark) for mark in _CARD_MARKS)
    return [*own_model_files(folder), *own_checkpoints(folder), *matching(folder, card + records)]


def refuse_foreign(folder: Path, patterns: Iterable[str]) -> None:
    """Raises ErosError if eros did not write something that has one of these names."""
    own = own_files(folder)
    if foreign := [path.name for path in matching(folder, patterns) if path not in own]:
        raise ErosError(
            f"{folder} already holds {foreign[0]}, which is not from a run of eros, and would be replaced. "
            "Move it, or choose another folder."
        )


@contextmanager
def replacing_model(folder: Path, new_names: Iterable[str] = ()) -> Iterator[None]:
    """Removes eros's model from `folder`, for the block to put `new_names` there."""
    refuse_foreign(folder, [*MODEL_PATTERNS, *(new_names := list(new_names))])
    old = own_model_files(folder)
    (folder / _CHANGING).write_text("\n".join([*(path.name for path in old), *new_names]), encoding="utf-8")
    for path in old:
        remove(path)
    yield
    (folder / _CHANGING).unlink()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _has(path: Path, *marks: str) -> bool:
    return path.is_file() and all(mark in path.read_text("utf-8", errors="replace") for mark in marks)
