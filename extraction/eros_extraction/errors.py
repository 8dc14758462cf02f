"""The one error type for faults that a user can mend."""


class ErosError(ValueError):
    """Bad input. The message names the file, row or option, and what to do about it."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
