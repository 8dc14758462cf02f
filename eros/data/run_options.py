"""Reads back the options that a run recorded in its folder, and in each of its checkpoints."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import yaml

from eros_extraction.errors import ErosError
from eros_extraction.text import read_text
from eros_rewards.plugin import listed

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


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with only the names of the rewards' arguments, whose values may be keys or passwords.

    A reward with `withheld_args` is refused, so no run takes a default in place of a withheld value.
    """
    shared = dict(options)
    if any(isinstance(spec, Mapping) and spec.get("args") for spec in listed(options.get("rewards"))):
        shared["rewards"] = list(map(_without_values, listed(options["rewards"])))
    return shared


def _without_values(spec: Any) -> Any:
    if not isinstance(spec, Mapping) or not spec.get("args"):
        return spec
    return {key: value for key, value in spec.items() if key != "args"} | {"withheld_args": list(spec["args"])}


def plain(value: Any) -> Any:
    """Return an option's value in the types that YAML has. An object is named, since its text could show a key."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return f"<a {type(value).__name__} object>" if callable(value) else str(value)
