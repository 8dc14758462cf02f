"""Maps a `datasets.Dataset` on demand, or into eros's cache, which is private to the user and limited in size."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from filelock import FileLock

from eros.data.entity_cache import cache_folder
from eros.data.files import check_writable
from eros.terminal import log, speaks
from eros_extraction.errors import ErosError, as_eros_error

DEFAULT_GIGABYTES = 20
_ROWS_AT_ONCE = 64
_temporary_folder = cache(tempfile.TemporaryDirectory)  # The cache keeps the folder until the process ends.


class _Transform:
    function: Callable[..., Any]

    def __call__(self, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return self.function(batch)


def lazy_map(rows: datasets.Dataset, function: Callable[..., Any]) -> datasets.Dataset:
    """Apply `function` to rows as they are read. It is attached late, or `with_transform` would pickle its model."""
    lazy = rows.with_transform(transform := _Transform())
    transform.function = function
    return lazy


def cached_map(
    rows: datasets.Dataset, function: Callable[..., Any], features: datasets.Features, name: str, workers: int
) -> datasets.Dataset:
    """Map the rows into a memory-mapped cache file. `name` must identify everything that the result depends on."""
    folder = _folder()
    options = {"batched": True, "batch_size": _ROWS_AT_ONCE, "features": features, "num_proc": workers or None}
    options |= {"cache_file_name": str(folder / f"{name}.arrow"), "new_fingerprint": name, "desc": "Preparing"}
    advice = "Free some space, or set EROS_CACHE to another folder."
    with (
        as_eros_error(f"cannot write prepared rows to {folder}", advice, OSError),
        FileLock(folder / f"{name}.lock"),
        datasets_bars_off(len(rows) <= 4 * _ROWS_AT_ONCE or not speaks()),
    ):
        try:
            mapped = rows.map(function, **options)
            mapped.data.validate(full=True)
        except (OSError, pyarrow.ArrowException):  # A file is damaged.
            mapped = rows.map(function, load_from_cache_file=False, **options)
    _evict(folder, keep=name.partition("-")[0])
    return mapped


@contextmanager
def datasets_bars_off(off: bool = True) -> Iterator[None]:
    with ExitStack() as stack:
        if off and datasets.is_progress_bar_enabled():
            datasets.disable_progress_bars()
            stack.callback(datasets.enable_progress_bars)
        yield


def _folder() -> Path:
    folder = cache_folder() / "prepared"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The folder holds the user's documents.
        check_writable(folder / "rows")
    except (OSError, ErosError) as error:
        log.warning(f"cannot use {folder} ({error}), so rows are prepared anew. Set EROS_CACHE to a folder.")
        return Path(_temporary_folder().name)
    return folder


def _evict(folder: Path, keep: str) -> None:
    """Delete the least recently used files until the rest fit. A run that has a deleted file open can still read it."""
    limit = os.environ.get("EROS_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        room = float(limit) * 1e9
    except ValueError:
        raise ErosError(f"EROS_CACHE_GB is {limit!r}. Set it to a number.") from None
    with suppress(FileNotFoundError):  # Another run is evicting too.
        for path in folder.glob(f"{keep}*.arrow"):
            os.utime(path)
        files = {path: path.stat() for path in folder.glob("*.arrow")}
        for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
            room -= files[path].st_size
            if room < 0 and not path.name.startswith(keep):
                path.unlink()
