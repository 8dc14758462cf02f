"""Results to standard output."""

import sys
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from eros.data.tables import json_line
from eros.terminal import printable


def emit(text: str) -> None:
    """Print at once, clear of any progress bar, and with nothing that a terminal would obey."""
    emit_as_it_is(printable(text))


def emit_as_it_is(text: str) -> None:
    """For text that is printable already, and may have colors of ours."""
    (tqdm.write if sys.stderr.isatty() else print)(text, file=sys.stdout)
    sys.stdout.flush()


def emit_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    """A figure that no row has is null, or a dash."""
    if as_json:
        emit(json_line(figures))
        return
    width = max(map(len, figures))
    for name, value in figures.items():
        shown = "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
        emit(f"{name:<{width}}  {shown:>8}")
