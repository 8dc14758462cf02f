"""Imports a user's function, be it an extractor, a reward or a metric."""

import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from eros_extraction.errors import ErosError


def import_function(name: str, kind: str) -> Callable[..., Any]:
    """Import `file.py:function` or `package.module:function`. Errors call the function a `kind`, such as "reward"."""
    location, _, attribute = name.rpartition(":")
    path = Path(location if location.endswith(".py") else f"{location}.py").expanduser()
    if location.endswith(".py") and not path.is_file():
        raise ErosError(f"{kind} {name}: there is no file {path.resolve()}. Check the path.")
    folder = str(path.resolve().parent if path.is_file() else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # The plugin can import its neighbors, but they shadow nothing that is installed.
    try:
        module = _import_file(path.resolve()) if path.is_file() else importlib.import_module(location)
    except Exception as error:
        raise ErosError(f"{kind} {name}: importing it raised {type(error).__name__}: {error}") from error
    if not callable(getattr(module, attribute, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise ErosError(f"{kind} {name}: {location} has no function {attribute!r}. It has: {', '.join(own)}.")
    return getattr(module, attribute)


def describe_failure(error: Exception) -> str:
    """Describe the exception, with the last line of its traceback that is in the user's code and not in a library."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")
    ours = ("eros", "eros_extraction", "eros_rewards")
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    own = [frame for frame, module in zip(frames, modules, strict=True) if module.partition(".")[0] not in ours]
    frame = ([frame for frame in own if not frame.filename.startswith(libraries)] or frames)[-1]
    return f"raised {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"


def _import_file(path: Path) -> ModuleType:
    # The module gets a unique name, so that a file called rewards.py or json.py replaces no other module.
    name = f"eros_plugin_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
