"""Shows progress and messages on standard error, and makes users' text safe to print."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

log = logging.getLogger("eros")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


_bars_hidden = ContextVar("bars_hidden", default=False)


def speaks() -> bool:
    """Tell whether this process prints messages. Of several processes, only the first prints more than errors."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """Escape the control characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(name: object) -> str:
    """Escape the line breaks in an id or a file's name, so that it cannot pass for a further line of output."""
    return re.sub(r"[\n\u2028\u2029]", lambda match: ascii(match[0])[1:-1], str(name))


class _BarInLines(tqdm):
    """Prints progress as lines, for a log file, where a bar cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr)


def progress_bar(description: str, total: int, unit: str = "doc", initial: int = 0, hidden: bool = False) -> tqdm:
    """Return a bar that shows the time left. Quick work shows none, and a log file gets a line every half minute."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return (tqdm if live else _BarInLines)(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        delay=2,
        disable=hidden or _bars_hidden.get() or not speaks(),
        mininterval=0.2 if live else 30,
        maxinterval=60,
        smoothing=0,
        leave=False,
        dynamic_ncols=True,
    )


@contextmanager
def no_bars() -> Iterator[None]:
    """Hide progress bars, for the inner steps of work that has a bar of its own."""
    before = _bars_hidden.set(True)
    try:
        yield
    finally:
        _bars_hidden.reset(before)


def in_batches(items: Sequence[T], size: int, description: str) -> Iterator[Sequence[T]]:
    """Yield slices of `items`, under a progress bar."""
    with progress_bar(description, len(items)) as bar:
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            yield batch
            bar.update(len(batch))


def each(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield `items` one by one, under a progress bar."""
    return (item for (item,) in in_batches(items, 1, description))


def some(names: Iterable[str], most: int = 3) -> str:
    """Join the first few names for a message, and count the rest."""
    names = list(map(one_line, names))
    return "; ".join(names[:most]) + (f"; and {len(names) - most} more" if len(names) > most else "")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        write = tqdm.write if sys.stderr.isatty() else print
        write(printable(prefix + record.getMessage()), file=sys.stderr)


def show_messages() -> None:
    """Print our messages, as a command does. In Python, the `eros` logger is the caller's to set up."""
    if not log.handlers:
        log.addHandler(_AboveBars())
    log.setLevel(logging.INFO if speaks() else logging.ERROR)
    log.propagate = False
