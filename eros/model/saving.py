"""Writes a model folder that loads by its path alone, wherever it is moved."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from peft import get_base_model_state_dict
from safetensors.torch import save_file

from eros.model.lora import has_adapter
from eros.model.settings import SETTINGS_FILE
from eros.model.spancopy import SpanCopyModel

HEAD_FILE = "copy_head.safetensors"
ADAPTER_FILE = "adapter_model.safetensors"
BASE_FOLDER = "base"
EXTRACTOR_FOLDER = "extractor"

MODEL_PATTERNS = (
    SETTINGS_FILE,
    HEAD_FILE,
    ADAPTER_FILE,
    "adapter_config.json",
    BASE_FOLDER,
    "config.json",
    "model*.safetensors*",
)
"""The files that make a folder a model, and that an earlier model must not leave behind."""

# Where each adapted backbone's frozen weights were last written. Later saves link to them, and take no space.
_written_bases: WeakKeyDictionary[object, tuple[Path, int]] = WeakKeyDictionary()


def save_model(model: SpanCopyModel, folder: Path) -> None:
    """Write everything beside `folder`'s other files. `eros.json` comes last, and marks the model as whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        scratch = Path(name)
        _write(model, scratch)
        for stale in [path for pattern in MODEL_PATTERNS for path in folder.glob(pattern)]:
            remove(stale)
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == SETTINGS_FILE):
            remove(folder / path.name)
            path.rename(folder / path.name)
    if has_adapter(model):
        base = (folder / BASE_FOLDER).resolve()
        _written_bases[model.backbone] = base, base.stat().st_mtime_ns


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _write(model: SpanCopyModel, folder: Path) -> None:
    if has_adapter(model):
        model.backbone.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's empty form of a model card.
        _write_base(model, folder / BASE_FOLDER)
        model.generation_config.save_pretrained(folder)
    else:
        model.backbone.save_pretrained(folder)
    model.vocabulary.tokenizer.save_pretrained(folder)
    if model.head is not None:
        save_file(model.head.state_dict(), folder / HEAD_FILE)
    settings = model.settings
    kind, _, extractor = settings.extractor.partition(":")
    if Path(extractor).is_dir():
        shutil.copytree(extractor, folder / EXTRACTOR_FOLDER)
        settings = replace(settings, extractor=f"{kind}:{EXTRACTOR_FOLDER}")
    settings.write(folder)


def _write_base(model: SpanCopyModel, folder: Path) -> None:
    """The weights under the adapter. They sit in a subfolder so that nothing takes them for the trained model."""
    earlier, stamp = _written_bases.get(model.backbone, (folder, 0))
    if earlier.exists() and earlier.stat().st_mtime_ns == stamp:
        shutil.copytree(earlier, folder, copy_function=_link_or_copy)
    else:
        model.backbone.get_base_model().save_pretrained(folder, state_dict=get_base_model_state_dict(model.backbone))


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
