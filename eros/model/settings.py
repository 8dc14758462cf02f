"""Reads and writes what a model needs beside its weights: `eros.json`, and its picker if it has one."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from eros.data.picker import BUCKETS, FEATURES, Picker
from eros.model.heads.copy import COPY_HEADS
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.loader import DEFAULT_EXTRACTOR
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 7
"""A field that an earlier version lacks takes its default."""
SETTINGS_FILE = "eros.json"
PICKER_FILE = "picker.safetensors"


@dataclass(frozen=True)
class ModelSettings:
    max_source_length: int
    source_prefix: str = ""
    """The prefix is T5's task prefix, or a chat model's prompt."""
    copy_head: str = "none"
    relevance: bool = False
    extractor: str = DEFAULT_EXTRACTOR
    picker: Picker | None = None
    informed_head: bool = False
    """From version 6 on, a mixture head sees which names the backbone prefers, and which are written already."""
    origin: dict[str, Any] | None = None
    """The `name` and `revision` of the pretrained model, as long as nothing but LoRA has changed its weights."""

    def write(self, folder: Path) -> None:
        fields = dict(vars(self))
        if picker := fields.pop("picker"):
            save_file(picker.arrays, folder / PICKER_FILE)
            fields["picker"] = {"words": picker.words, "growth": picker.growth}
        write_versioned(folder / SETTINGS_FILE, FORMAT_VERSION, fields)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SETTINGS_FILE
        with _reading(path):
            fields = read_versioned(path, FORMAT_VERSION)
            if picker := fields.get("picker"):
                with _reading(folder / PICKER_FILE):
                    arrays = load_file(folder / PICKER_FILE)
                    weights = arrays["weights"].reshape(FEATURES)
                    rates = arrays["word_rates"].reshape(BUCKETS) if "word_rates" in arrays else None
                fields["picker"] = Picker(weights, float(picker["words"]), float(picker["growth"]), rates)
            settings = cls(**fields)
        if settings.copy_head not in COPY_HEADS:
            raise ErosError(f"{path}: copy_head is {settings.copy_head!r}. Set it to one of {', '.join(COPY_HEADS)}.")
        return settings


def _reading(path: Path) -> AbstractContextManager[None]:
    errors = OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError
    return as_eros_error(f"{path}: it is missing or damaged", "Copy the model folder again.", *errors)
