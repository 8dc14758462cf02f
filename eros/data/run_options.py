"""Reads back the options that a run recorded in its folder, and in each of its checkpoints."""

from pathlib import Path
from typing import Any

import yaml

from eros_extraction.errors import ErosError
from eros_extraction.text import read_text

CONFIG_FILE = "run_config.yaml"


def run_options(folder: Path) -> dict[str, Any]:
    """Empty if no run wrote `folder`. Raises ErosError if the record is damaged."""
    path = folder.expanduser() / CONFIG_FILE
    if not path.is_file():
        return {}
    text = read_text(path)
    try:
        return dict(yaml.safe_load(text))
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise ErosError(f"{path}: it is damaged. Copy it again, or delete it and give its options.") from error
