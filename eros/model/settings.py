"""What a model needs beside its weights: `eros.json`, and its picker if it has one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from eros.data.picking import FEATURES, Picker
from eros.extraction.errors import ErosError
from eros.extraction.loading import DEFAULT_EXTRACTOR
from eros.extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 2
"""2 adds the picker. A model without one is written as 1, so that every release opens it."""
SETTINGS_FILE = "eros.json"
PICKER_FILE = "picker.safetensors"
COPY_HEADS = ("mixture", "paper", "none")


@dataclass(frozen=True)
class Settings:
    max_source_length: int
    source_prefix: str = ""
    copy_head: str = "none"
    relevance: bool = False
    extractor: str = DEFAULT_EXTRACTOR
    picker: Picker | None = None

    def write(self, folder: Path) -> None:
        fields = dict(vars(self))
        if picker := fields.pop("picker"):
            save_file({"weights": picker.weights}, folder / PICKER_FILE)
            fields["picker"] = {"words": picker.words, "growth": picker.growth}
        write_versioned(folder / SETTINGS_FILE, FORMAT_VERSION if picker else 1, fields)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SETTINGS_FILE
        try:
            fields = read_versioned(path, FORMAT_VERSION)
            if picker := fields.get("picker"):
                fields["picker"] = Picker(_picker_weights(folder), float(picker["words"]), float(picker["growth"]))
            settings = cls(**fields)
        except ErosError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ErosError(f"{path}: it is missing or damaged ({error!r}). Copy the model folder again.") from error
        if settings.copy_head not in COPY_HEADS:
            raise ErosError(f"{path}: copy_head is {settings.copy_head!r}. Set it to one of {', '.join(COPY_HEADS)}.")
        return settings


def _picker_weights(folder: Path) -> NDArray[np.float32]:
    try:
        return load_file(folder / PICKER_FILE)["weights"].reshape(FEATURES)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise ErosError(
            f"{folder / PICKER_FILE}: it is missing or damaged ({error!r}). Copy the model folder again."
        ) from error
