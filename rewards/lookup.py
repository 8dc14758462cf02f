"""From a reward's name to the Python object: a built-in, an entry point, a file or a module."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from eros.extraction.errors import ErosError
from eros.extraction.plugins import import_function
from eros.rewards.builtin import BUILTIN

ENTRY_POINT_GROUP = "eros.rewards"


def find_reward(name: str) -> Callable[..., Any]:
    """Resolve `rouge_l`, an entry point's name, `file.py:function` or `package.module:function`."""
    if name in BUILTIN:
        return BUILTIN[name]
    if ":" in name[1:]:
        return import_function(name, "reward")
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise ErosError(
            f"rewards: {name!r} is unknown. Use one of {', '.join([*BUILTIN, *sorted(installed.names)])}, "
            "or name your own as file.py:function or package.module:function."
        )
    try:
        return installed[name].load()
    except Exception as error:
        raise ErosError(f"reward {name}: importing it raised {type(error).__name__}: {error}") from error
