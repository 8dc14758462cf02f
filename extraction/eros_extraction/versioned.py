"""Reads and writes the JSON file that gives a stored format its version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eros_extraction.errors import ErosError


def write_versioned(path: Path, version: int, fields: Mapping[str, Any]) -> None:
    path.write_text(json.dumps({"format_version": version, **fields}, indent=2) + "\n", encoding="utf-8")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Return all fields but the version. A format above `newest` raises ErosError; the caller explains other damage."""
    stored = json.loads(path.read_bytes())
    if (version := stored.pop("format_version")) > newest:
        raise ErosError(f"{path}: format {version} is newer than this release's {newest}. Upgrade eros.")
    return stored
