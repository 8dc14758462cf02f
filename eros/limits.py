"""Checks options, with errors that name the option. The range of an option that is None is not checked."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from eros_extraction.errors import ErosError

_INSTEAD = {
    "compute_loss_func": "Override compute_loss.",
    "preprocess_logits_for_metrics": "Use compute_metrics, which gets predictions and no logits.",
}


def at_least(options: object, least: float, *names: str) -> None:
    _check(options, names, lambda value: value >= least, f"{least} or more")


def positive(options: object, *names: str) -> None:
    _check(options, names, lambda value: value > 0, "a number above 0")


def between(options: object, low: float, high: float, *names: str) -> None:
    _check(options, names, lambda value: low <= value <= high, f"a number from {low} to {high}")


def one_of(options: object, name: str, allowed: tuple[str | None, ...]) -> None:
    if getattr(options, name) not in allowed:
        raise ErosError(f"{name} is {getattr(options, name)!r}. Set it to one of {', '.join(filter(None, allowed))}.")


def _check(options: object, names: tuple[str, ...], holds: Callable[[float], bool], allowed: str) -> None:
    for name in names:
        value = getattr(options, name)
        if value is not None and not (isinstance(value, int | float) and math.isfinite(value) and holds(value)):
            raise ErosError(f"{name} is {value!r}. Set it to {allowed}.")


def refuse_arguments(
    where: str, given: Mapping[str, Any], allowed: Sequence[str] = (), advice: str = "Leave it out."
) -> None:
    for name, value in given.items():
        if value is not None and name not in allowed:
            raise ErosError(f"{where} does not take {name}. {_INSTEAD.get(name, advice)}")


def check_type(config: type, name: str, value: Any) -> None:
    """Raise ErosError unless `value` has the type of the field `name` in the dataclass `config`."""
    hint = type_hints(config)[name]
    kind = get_args(hint)[0] if get_origin(hint) is not list and get_args(hint) else hint
    try:
        _validator(hint).validate_python(
            [value] if kind == list[str] and isinstance(value, str) else value, strict=True
        )
    except ValidationError:
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}
        raise ErosError(f"{name} is {value!r}. Set it to {wanted.get(kind, 'a value that --help lists')}.") from None


type_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)
_validator = cache(TypeAdapter)
