"""Checks the ranges of options, with errors that name the option. An option that is None is not checked."""

import math
from collections.abc import Callable

from eros_extraction.errors import ErosError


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
