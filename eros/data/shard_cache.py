"""`datasets.map` over a stream of rows, cached a shard at a time, so that a stopped run keeps its work."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import pyarrow

from eros import distributed
from eros.data.entity_cache import cache_folder
from eros.data.files import check_writable
from eros.terminal import log, no_bars, progress_bar
from eros_extraction.errors import ErosError, first_line

ROWS_PER_SHARD = 512
DEFAULT_GIGABYTES = 20

Batch = dict[str, list[Any]]


def cached_map(
    rows: Callable[[], Iterator[dict[str, Any]]],
    count: int,
    function: Callable[[Batch], Batch],
    features: datasets.Features,
    settings: object,
) -> datasets.Dataset:
    """Memory-mapped. The repr of `settings` must hold all, beside the rows, that the result depends on."""
    folder, shards = _folder(), dict[int, datasets.Dataset]()
    with progress_bar("Preparing", count) as bar, no_bars(), _datasets_bars_off():
        # Each rank maps its own shards first, and then finds the others' in the cache.
        for stride in dict.fromkeys([distributed.world_size(), 1]):
            for number, batch in enumerate(_in_shards(rows())):
                if number not in shards and (number - distributed.rank()) % stride == 0:
                    key = hashlib.sha256(ascii([settings, batch]).encode()).hexdigest()
                    shards[number] = _map(batch, function, features, folder / f"{key}.arrow")
                    bar.update(len(batch))
    dataset = datasets.concatenate_datasets([shards[number] for number in sorted(shards)])
    if distributed.is_main_process():
        _evict(folder, {Path(file["filename"]).name for file in dataset.cache_files})
    return dataset


def _in_shards(rows: Iterator[dict[str, Any]]) -> Iterable[list[dict[str, Any]]]:
    return iter(lambda: list(islice(rows, ROWS_PER_SHARD)), [])


def _map(batch: list[dict[str, Any]], function: Any, features: datasets.Features, path: Path) -> datasets.Dataset:
    try:
        os.utime(path)
        shard = datasets.Dataset.from_file(str(path))
        shard.data.validate(full=True)
        if len(shard) == len(batch):
            return shard
    except (OSError, ValueError, KeyError, pyarrow.ArrowException):  # It is missing or damaged.
        pass
    options = {"cache_file_name": str(path), "new_fingerprint": path.stem, "load_from_cache_file": False}
    try:
        return datasets.Dataset.from_list(batch).map(function, batched=True, features=features, **options)
    except OSError as error:
        raise ErosError(
            f"cannot write prepared rows to {path.parent} ({first_line(error)}). "
            "Free some space, or set EROS_CACHE to another folder."
        ) from error


@contextmanager
def _datasets_bars_off() -> Iterator[None]:
    shown = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if shown:
            datasets.enable_progress_bars()


def _folder() -> Path:
    folder = cache_folder() / "prepared"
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


def _evict(folder: Path, used: set[str]) -> None:
    """The longest unused go, until the rest fit. A shard that another run has open stays readable there."""
    limit = os.environ.get("EROS_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        room = float(limit) * 1e9
    except ValueError:
        raise ErosError(f"EROS_CACHE_GB is {limit!r}. Set it to a number.") from None
    with suppress(FileNotFoundError):  # Another run is evicting too.
        files = {path: path.stat() for path in folder.glob("*.arrow")}
        for path in sorted(files, key=lambda path: (path.name in used, files[path].st_mtime_ns), reverse=True):
            room -= files[path].st_size
            if room < 0 and path.name not in used:
                path.unlink()
