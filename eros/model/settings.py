"""What a model needs beside its weights: `eros.json`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from extraction.errors import ErosError
from extraction.loading import DEFAULT_EXTRACTOR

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
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        (folder / SETTINGS_FILE).write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SETTINGS_FILE
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("format_version")
            settings = cls(**stored) if version <= FORMAT_VERSION else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ErosError(f"{path}: it is missing or damaged ({error!r}). Copy the model folder again.") from error
        if settings is None:
            raise ErosError(f"{path}: format {version} is newer than this release's {FORMAT_VERSION}. Upgrade eros.")
        if settings.copy_head not in COPY_HEADS:
            raise ErosError(f"{path}: copy_head is {settings.copy_head!r}. Set it to one of {', '.join(COPY_HEADS)}.")
        return settings
