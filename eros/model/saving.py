"""Writes a model folder that loads by its path alone, wherever it is moved."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from peft import get_base_model_state_dict
from safetensors.torch import save_file

from eros.extraction.eepd import storage as eepd
from eros.model.lora import has_adapter
from eros.model.settings import PICKER_FILE, SETTINGS_FILE
from eros.model.spancopy import SpanCopyModel
from eros.model.stored_extractor import to_store
from eros.rewards.checks import entailment

HEAD_FILE = "copy_head.safetensors"
ADAPTER_FILE = "adapter_model.safetensors"
BASE_FOLDER = "base"
PARTIAL = ".partial-"
"""Begins the name of a folder that is being written or deleted."""

SETTINGS_FILES = (SETTINGS_FILE, eepd.SETTINGS_FILE, entailment.SETTINGS_FILE)
_WEIGHT_FILES = (HEAD_FILE, PICKER_FILE, eepd.HEAD_FILE, ADAPTER_FILE, BASE_FOLDER, "model*.safetensors*")
MODEL_PATTERNS = (*SETTINGS_FILES, *_WEIGHT_FILES, "adapter_config.json", "config.json")
"""The files that make a folder a model, and that an earlier model must not leave behind."""

# Where the parts that training does not change were last written, for each backbone, and when. Later saves link to
# them, and take no space.
_written: WeakKeyDictionary[object, dict[str, tuple[Path, int]]] = WeakKeyDictionary()


@contextmanager
def writing_model(folder: Path) -> Iterator[Path]:
    """A scratch folder, whose files then take the place of the model in `folder`.

    The settings file comes last, and marks the model as whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as name:
        yield Path(name)
        for stale in [path for pattern in MODEL_PATTERNS for path in folder.glob(pattern)]:
            remove(stale)
        for path in sorted(Path(name).iterdir(), key=lambda path: path.name in SETTINGS_FILES):
            remove(folder / path.name)
            path.rename(folder / path.name)


def save_model(model: SpanCopyModel, folder: Path) -> None:
    """Write everything beside `folder`'s other files."""
    earlier = _written.setdefault(pretrained := model.backbone.pretrained, {})
    spec, fixed = to_store(model.settings.extractor)
    if has_adapter(model):  # The weights under it sit in a subfolder, so that nothing takes them for the trained model.
        weights = get_base_model_state_dict(pretrained)
        fixed[BASE_FOLDER] = "", partial(pretrained.get_base_model().save_pretrained, state_dict=weights)
    with writing_model(folder) as scratch:
        for name, (key, write) in fixed.items():
            path, stamp = earlier.get(key, (scratch / name, 0))
            if path.exists() and path.stat().st_mtime_ns == stamp:
                shutil.copytree(path, scratch / name, copy_function=_link_or_copy)
            else:
                write(scratch / name)
        _write_trained_parts(model, scratch)
        replace(model.settings, extractor=spec).write(scratch)
    for name, (key, _) in fixed.items():
        earlier[key] = (folder / name).resolve(), (folder / name).stat().st_mtime_ns


def folder_moved(old: Path, new: Path) -> None:
    """So that later saves still find the parts to link to."""
    old, new = old.resolve(), new.resolve()
    for earlier in _written.values():
        earlier.update({key: (new / path.name, stamp) for key, (path, stamp) in earlier.items() if path.parent == old})


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _write_trained_parts(model: SpanCopyModel, folder: Path) -> None:
    if has_adapter(model):
        model.backbone.pretrained.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's empty form of a model card.
        model.generation_config.save_pretrained(folder)
    else:
        model.backbone.pretrained.save_pretrained(folder)
    model.vocabulary.tokenizer.save_pretrained(folder)
    if model.head is not None:
        save_file(model.head.state_dict(), folder / HEAD_FILE)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
