"""From a reward's name to the Python object: a built-in, an entry point, a file or a module."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from eros.extraction.errors import ErosError
from eros.rewards.builtin import BUILTIN

ENTRY_POINT_GROUP = "eros.rewards"


def find_reward(name: str) -> Callable[..., Any]:
    """Resolve `rouge_l`, an entry point's name, `file.py:function` or `package.module:function`."""
    if name in BUILTIN:
        return BUILTIN[name]
    location, _, attribute = name.rpartition(":")
    if not location:
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            raise ErosError(
                f"rewards: {name!r} is unknown. Use one of {', '.join([*BUILTIN, *sorted(installed.names)])}, "
                "or name your own as file.py:function or package.module:function."
            )
        return _guarded(name, installed[name].load)
    # `rewards:f` next to a rewards.py means that file.
    path = Path(location if location.endswith(".py") else f"{location}.py").expanduser()
    if path.is_file():
        module = _guarded(name, lambda: _import_file(path.resolve()))
    elif location.endswith(".py"):
        raise ErosError(f"reward {name}: there is no file {path.resolve()}. Check the path.")
    else:
        _search_last(Path.cwd())
        module = _guarded(name, lambda: importlib.import_module(location))
    if not callable(getattr(module, attribute, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise ErosError(f"reward {name}: {location} has no function {attribute!r}. It has: {', '.join(own)}.")
    return getattr(module, attribute)


def _guarded(name: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except Exception as error:
        raise ErosError(f"reward {name}: importing it raised {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    # A name of its own, so that a file called rewards.py or json.py replaces nothing.
    name = f"eros_plugin_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    _search_last(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_last(folder: Path) -> None:
    """Let a plugin import its neighbors, without letting them shadow anything installed."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
