"""Defines the one error type for faults that a user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class ErosError(ValueError):
    """Reports bad input. The message names the file, row or option, and what to do about it."""


def first_line(error: BaseException) -> str:
    """Return the first line of another library's error, which is short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


@contextmanager
def as_eros_error(problem: str, advice: str, *types: type[Exception]) -> Iterator[None]:
    """Raise an exception of one of `types` again as `ErosError("problem (the cause's first line). advice")`.

    An ErosError passes unchanged, since it already says what is wrong.
    """
    try:
        yield
    except ErosError:
        raise
    except types as error:
        raise ErosError(f"{problem} ({first_line(error)}). {advice}") from error
