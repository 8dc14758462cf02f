"""Streams a file's lines, and writes a file or a folder atomically."""

import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile

from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.text import MAX_BYTES_HELD, read_text, too_large

PARTIAL = ".eros-partial-"
"""The name of a scratch folder begins with this. A killed process can leave one behind."""
_MAX_STREAMED_LINE = 50_000_000
"""A file with a longer line is read into memory at once, where `MAX_BYTES_HELD` limits its size."""


def format_of(path: Path) -> str:
    """Return the file's ending in lower case. For `rows.csv.gz`, that is `.csv`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def line_reader(path: Path, encoding: str | None = None) -> Callable[[], Iterator[str]]:
    """Return a function that yields the file's lines anew at each call. A UTF-8 file is streamed from the disk."""

    def streamed() -> Iterator[str]:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from iter(lambda: file.readline(_MAX_STREAMED_LINE), "")

    with suppress(OSError, EOFError, zlib.error, UnicodeDecodeError):  # `read_text` explains or mends each of these.
        can_stream = path.is_file() and not encoding
        if can_stream and all("\0" not in line and len(line) < _MAX_STREAMED_LINE for line in streamed()):
            return streamed
    return lines_in(read_text(path, encoding))


def lines_in(text: str) -> Callable[[], Iterator[str]]:
    return lambda: iter(io.StringIO(text))


@contextmanager
def unzipping(data: bytes, source: str, kind: str, max_bytes: int = MAX_BYTES_HELD // 4) -> Iterator[None]:
    """Limit an Office file's unpacked size, and explain any error that its reader raises within the block."""
    with as_eros_error(f"{source}: cannot read it as {kind}", "Save it again.", Exception):
        parts = ZipFile(io.BytesIO(data)).infolist()
        if sum(part.file_size for part in parts if "/media/" not in part.filename) > max_bytes:
            raise too_large(f"{source}, unpacked", max_bytes)
        yield


def check_writable(path: Path) -> None:
    """Raise ErosError unless a file can be written at `path`. Nothing is created."""
    if path.is_dir():
        raise ErosError(f"{path} is a folder. Name a file to write.")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
    except OSError as error:
        raise ErosError(f"{path}: cannot write there ({error.strerror}). Choose another place.") from error


@contextmanager
def replacing(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path beside `path`. If the block succeeds, flush the scratch path and rename it to `path`.

    A file replaces any file at `path`. With `folder`, the scratch path is an empty folder, and `path` must be absent
    or an empty folder. An empty folder keeps its permissions: the entries are moved into it, one at a time.
    """
    if not folder:
        check_writable(path)
        if path.exists() and not path.is_file():  # A pipe or a device is written to, never replaced.
            yield path
            return
    elif path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ErosError(f"{path} is there already. Name a new or empty folder.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as holder:
        scratch = Path(holder, path.name)
        if folder:
            scratch.mkdir()
        yield scratch
        for written in [*scratch.rglob("*"), scratch]:
            _flush(written)
        if folder and path.exists():
            for entry in sorted(scratch.iterdir()):
                shutil.move(entry, path)
        else:
            scratch.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    """Have the system write a file or a folder's entries to the disk, so that they survive a power cut."""
    if os.name == "posix":
        with suppress(PermissionError), ExitStack() as stack:  # A folder can be writable, yet not readable.
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            os.fsync(descriptor)
