"""Prepared rows on disk, in memory-mapped shards. Each is made once, by whichever rank comes to it first."""

import hashlib
import json
import math
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow
from filelock import FileLock, Timeout

from eros import distributed, extraction
from eros.data.entity_cache import cache_path
from eros.data.examples import Example, Examples
from eros.data.text import check_writable
from eros.extraction.errors import ErosError, first_line
from eros.terminal import log, progress_bar

T = TypeVar("T")

ROWS_PER_SHARD = 256
DEFAULT_GIGABYTES = 20
_LOCKS = 256

Build = Callable[[list[Example]], tuple[list[T], Any]]
"""Makes an item of each example, and notes on them all that JSON can hold."""


class Stored(Sequence[T]):
    """The items of some shards. Once open, they stay readable even if another run evicts the files."""

    def __init__(self, shards: Sequence[pyarrow.RecordBatch]) -> None:
        self._columns = [shard.column(0) for shard in shards]
        self._length = sum(map(len, self._columns))
        self.notes = [json.loads(shard.schema.metadata[b"notes"]) for shard in shards]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[number] for number in range(len(self))[at]]
        shard, row = divmod(range(len(self))[at], ROWS_PER_SHARD)
        return pickle.loads(self._columns[shard][row].as_py())


def stored(examples: Examples, settings: object, build: Build[T]) -> Stored[T]:
    """`settings` must have a repr that holds all, beside the examples and our code, that the items depend on."""
    folder, shards = _folder(), dict[int, pyarrow.RecordBatch]()
    count, used = math.ceil(len(examples) / ROWS_PER_SHARD), set[Path]()
    with progress_bar("Preparing", len(examples)) as bar:
        # The first pass leaves a shard that another rank is making, and the second waits for it.
        for wait in (False, True):
            for number, batch in enumerate(_in_shards(examples) if len(shards) < count else ()):
                if number in shards:
                    continue
                path = folder / f"{_key(settings, batch)}.arrow"
                with suppress(Timeout):
                    shards[number] = _open(path) or _make(path, batch, build, wait)
                    used.add(path)
                    bar.update(len(batch))
    if distributed.is_main_process():
        _evict(folder, used)
    return Stored([shards[number] for number in range(count)])


def _in_shards(examples: Iterable[Example]) -> Iterator[list[Example]]:
    rest = iter(examples)
    while batch := list(islice(rest, ROWS_PER_SHARD)):
        yield batch


def _key(settings: object, batch: list[Example]) -> str:
    try:
        return hashlib.sha256(f"{_code_stamp()} {settings!r}".encode() + pickle.dumps(batch)).hexdigest()
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ErosError(
            f"{batch[0].origin}, or a row soon after it, has a cell that cannot be stored ({first_line(error)}). "
            "Drop that column."
        ) from error


@cache
def _code_stamp() -> str:
    """So that no release reads what another prepared."""
    training = Path(__file__).parents[1] / "training"
    folders = (Path(__file__).parent, Path(extraction.__file__).parent)
    files = [*sorted(p for folder in folders for p in folder.iterdir() if p.is_file()), training / "data.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _open(path: Path) -> pyarrow.RecordBatch | None:
    """None for a shard that is missing or damaged."""
    try:
        with pyarrow.memory_map(str(path)) as file:
            shard = pyarrow.ipc.open_file(file).get_batch(0)
    except (OSError, pyarrow.ArrowException):
        return None
    with suppress(OSError):
        os.utime(path)
    return shard


def _make(path: Path, batch: list[Example], build: Build[T], wait: bool) -> pyarrow.RecordBatch:
    """Raises Timeout if another process is making it, unless it is to `wait`."""
    with FileLock(path.with_name(f"{int(path.stem, 16) % _LOCKS}.lock"), timeout=-1 if wait else 0):
        if (shard := _open(path)) is not None:
            return shard
        items, notes = build(batch)
        column = pyarrow.array(map(pickle.dumps, items), pyarrow.large_binary())
        shard = pyarrow.record_batch({"item": column}, metadata={"notes": json.dumps(notes)})
        scratch = path.with_suffix(".partial")
        try:
            with pyarrow.ipc.new_file(str(scratch), shard.schema) as file:
                file.write_batch(shard)
            scratch.replace(path)
        except OSError as error:
            scratch.unlink(missing_ok=True)
            raise ErosError(
                f"cannot write prepared rows to {path.parent} ({first_line(error)}). "
                "Free some space, or set EROS_CACHE to another folder."
            ) from error
        return _open(path) or shard


def _folder() -> Path:
    folder = cache_path().with_name("prepared")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds the user's documents.
        check_writable(folder / "shard")
    except (OSError, ErosError) as error:
        log.warning(f"cannot use {folder} ({error}), so rows are prepared anew. Set EROS_CACHE to a folder.")
        return Path(_temporary_folder().name)
    return folder


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _evict(folder: Path, used: set[Path]) -> None:
    """The longest unused go, until the rest fit."""
    limit = os.environ.get("EROS_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        room = float(limit) * 1e9
    except ValueError:
        raise ErosError(f"EROS_CACHE_GB is {limit!r}. Set it to a number.") from None
    with suppress(FileNotFoundError):  # Another run is evicting too.
        files = {path: path.stat() for path in folder.glob("*.arrow")}
        for path in sorted(files, key=lambda path: (path in used, files[path].st_mtime_ns), reverse=True):
            room -= files[path].st_size
            if room < 0 and path not in used:
                path.unlink()
