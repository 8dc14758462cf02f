"""Marks in the cache the functions that this user trained with, so that a model runs no code that its author chose."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from eros.data.entity_cache import cache_folder
from eros_rewards.builtin import BUILTIN


def trust(spec: Any) -> None:
    """Mark an extractor's function, or a reward, as trusted."""
    with suppress(OSError):  # Without the mark, the user is asked to name the function.
        _mark(spec).parent.mkdir(parents=True, exist_ok=True)
        _mark(spec).touch()


def is_trusted(spec: Any) -> bool:
    return _mark(spec).exists()


def is_trusted_reward(spec: Any) -> bool:
    return (isinstance(spec, str) and spec.partition("=")[0] in BUILTIN) or is_trusted(spec)


def _mark(spec: Any) -> Path:
    text = spec if isinstance(spec, str) else json.dumps(spec, sort_keys=True, default=str)
    return cache_folder() / "functions" / hashlib.sha256(text.encode()).hexdigest()
