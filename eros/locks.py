"""Keeps two commands from writing the same thing. The system lifts the lock of one that is killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from eros_extraction.errors import ErosError


@contextmanager
def holding(path: Path, when_taken: str) -> Iterator[None]:
    """Hold the lock file `path`. Raises ErosError with the message `when_taken` if another process holds it."""
    if path.is_file() and path.stat().st_size:
        raise ErosError(f"{path} is not from eros, which needs that name for a lock. Move it.")
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ErosError(when_taken) from None
    try:
        yield
    finally:
        # Elsewhere the file must go while it is held. Windows refuses that, and there it goes on release.
        with suppress(PermissionError):
            path.unlink(missing_ok=True)
        lock.release()
