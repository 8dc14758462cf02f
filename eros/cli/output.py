"""Prints results to standard output."""

import sys
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from eros.data.tables import json_line
from eros.terminal import printable


def emit(text: str) -> None:
    """Print at once, clear of any progress bar, and with control characters escaped."""
    emit_raw(printable(text))


def emit_raw(text: str) -> None:
    """Print text that is already printable, and that may hold our own color codes."""
    (tqdm.write if sys.stderr.isatty() else print)(text, file=sys.stdout)
    sys.stdout.flush()


def emit_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    """Print named figures as JSON or as a table. A figure that no row has is null, or a dash."""
    if as_json:
        emit(json_line(figures))
        return
    width = max(map(len, figures))
    for name, value in figures.items():
        shown = "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
        emit(f"{name:<{width}}  {shown:>8}")
