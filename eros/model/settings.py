"""What a model needs beside its weights: `eros.json`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from extraction.errors import ErosError
from extraction.loading import DEFAULT_EXTRACTOR
from extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
SETTINGS_FILE = "eros.json"
COPY_HEADS = ("mixture", "paper", "none")


@dataclass(frozen=True)
class Settings:
    max_source_length: int
    source_prefix: str = ""
    copy_head: str = "none"
    relevance: bool = False
    extractor: str = DEFAULT_EXTRACTOR

    def write(self, folder: Path) -> None:
        write_versioned(folder / SETTINGS_FILE, FORMAT_VERSION, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SETTINGS_FILE
        try:
            settings = cls(**read_versioned(path, FORMAT_VERSION))
        except ErosError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ErosError(f"{path}: it is missing or damaged ({error!r}). Copy the model folder again.") from error
        if settings.copy_head not in COPY_HEADS:
            raise ErosError(f"{path}: copy_head is {settings.copy_head!r}. Set it to one of {', '.join(COPY_HEADS)}.")
        return settings
