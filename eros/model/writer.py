"""Writes a model folder that loads by its path alone, wherever it is moved."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from peft import get_base_model_state_dict
from safetensors.torch import save_file

from eros.data.files import PARTIAL
from eros.model.folder import BASE_FOLDER, HEAD_FILE, MERGED_FILE
from eros.model.guard import write_guard
from eros.model.loader import load_model
from eros.model.lora import has_adapter, merge_adapter
from eros.model.manifest import replace_model
from eros.model.spancopy import SpanCopyModel
from eros.model.stored_extractor import to_store

# Where the parts that training does not change were last written, for each backbone, and when. Later saves link to
# them, and take no space.
_written: WeakKeyDictionary[object, dict[str, tuple[Path, int]]] = WeakKeyDictionary()


@contextmanager
def writing_model(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files then take the place of the model in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as name:
        yield Path(name)
        _follow_umask(Path(name))
        replace_model(folder, Path(name))


def subfolders(model: SpanCopyModel) -> list[str]:
    """Those that `save_model` writes."""
    return [*to_store(model.settings.extractor)[1], *[BASE_FOLDER] * has_adapter(model)]


def needs_eros(model: SpanCopyModel) -> bool:
    """Whether transformers, given its folder, would write something else."""
    return bool(model.head or model.settings.picker or has_adapter(model))


def save_model(model: SpanCopyModel, folder: Path, guard: bool = True) -> None:
    """Write the model beside `folder`'s other files. An export has no `guard`, and no copy of an adapter's base."""
    earlier = _written.setdefault(pretrained := model.backbone.pretrained, {})
    spec, fixed = to_store(model.settings.extractor)
    if has_adapter(model) and guard:  # Its base sits in a subfolder, so that nothing takes it for the trained model.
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
        if guard and needs_eros(model):
            write_guard(scratch, model.backbone.config)
        replace(model.settings, extractor=spec).write(scratch)
    for name, (key, _) in fixed.items():
        earlier[key] = (folder / name).resolve(), (folder / name).stat().st_mtime_ns


def folder_moved(old: Path, new: Path) -> None:
    """So that later saves still find the parts to link to."""
    old = old.resolve()
    new = new.resolve()
    for earlier in _written.values():
        earlier.update({key: (new / path.name, stamp) for key, (path, stamp) in earlier.items() if path.parent == old})


def _write_trained_parts(model: SpanCopyModel, folder: Path) -> None:
    model.generation_config.update(_from_model_config=False)  # Or transformers drops eros's own entries on loading.
    if has_adapter(model):
        model.backbone.pretrained.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's empty form of a model card.
        model.generation_config.save_pretrained(folder)
    else:
        model.backbone.pretrained.save_pretrained(folder)
    model.vocabulary.tokenizer.save_pretrained(folder)
    for name, content in model.backbone.processor_files.items():
        (folder / name).write_bytes(content)
    if model.head is not None:
        save_file(model.head.state_dict(), folder / HEAD_FILE)
    if model.settings.origin and model.merged:
        save_file(model.merged, folder / MERGED_FILE)


def _follow_umask(folder: Path) -> None:
    """safetensors writes 0600, and a copied extractor brings its own modes. A new folder's shows the umask."""
    (probe := folder / PARTIAL).mkdir()
    mode = probe.stat().st_mode & 0o7777
    probe.rmdir()
    with suppress(PermissionError):  # Some file systems have no modes to set.
        for path in folder.rglob("*"):
            path.chmod(mode if path.is_dir() else mode & 0o666)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def save_merged(model: SpanCopyModel, folder: Path, dtype: str | None) -> None:
    """Write a model with its adapter merged, so that any program can load the model."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch:
        save_model(model, Path(scratch))
        merged = load_model(scratch, dtype or "float32", device_map="cpu")  # In bf16 a small update would vanish.
        merge_adapter(merged)
        save_model(merged, folder)
