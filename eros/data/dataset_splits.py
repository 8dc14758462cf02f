"""Reads one split of a data set, from the Hub, a folder of files, or a folder that `save_to_disk` wrote."""

import errno
from pathlib import Path

import datasets
from huggingface_hub.constants import HF_HUB_CACHE

from eros_extraction.errors import ErosError, first_line

_WRITE_ERRORS = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENOSPC, errno.EDQUOT}


def load_split(name: str, config: str | None, split: str, default_split: str) -> datasets.Dataset:
    """Load the split, which can be sliced. A saved `Dataset` has no splits, so its rows count as `default_split`."""
    try:
        saved = _saved_splits(Path(name), default_split)
        if not saved:
            return datasets.load_dataset(name, config, split=split)
        if config:
            raise ValueError("a folder of save_to_disk has no configs")
        sizes = {part: len(rows) for part, rows in saved.items()}
        slices = datasets.ReadInstruction.from_spec(split).to_absolute(sizes)
        parts = [saved[part.splitname].select(range(part.from_, part.to)) for part in slices]
        return datasets.concatenate_datasets(parts).with_format(None)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        _refuse_unwritable_cache(error.__cause__ or error, name)
        raise ErosError(
            f"data set {name}: cannot load the split {split!r} ({first_line(error)}). "
            "Check its name, its dataset_config and the split."
        ) from error


def _saved_splits(folder: Path, default_split: str) -> dict[str, datasets.Dataset]:
    """Return the splits that `save_to_disk` wrote to the folder, if any.

    `load_dataset` would guess the splits from file names, and would read the cache files of `map` as more rows.
    """
    if _is_saved(folder):
        rows = datasets.Dataset.load_from_disk(folder)
        return dict.fromkeys([default_split, str(rows.split or "train")], rows)
    if (folder / datasets.config.DATASETDICT_JSON_FILENAME).is_file():
        return dict(datasets.DatasetDict.load_from_disk(folder))
    return {part.name: datasets.Dataset.load_from_disk(part) for part in folder.glob("*") if _is_saved(part)}


def _is_saved(folder: Path) -> bool:
    names = datasets.config.DATASET_STATE_JSON_FILENAME, datasets.config.DATASET_INFO_FILENAME
    return all((folder / name).is_file() for name in names)


def _refuse_unwritable_cache(error: BaseException, name: str) -> None:
    """Raise an ErosError that names the cache, if `error` came from writing to it."""
    if not isinstance(error, OSError) or error.errno not in _WRITE_ERRORS:
        return
    caches = {"HF_DATASETS_CACHE": datasets.config.HF_DATASETS_CACHE, "HF_HUB_CACHE": HF_HUB_CACHE}
    for variable, folder in caches.items():
        cache = Path(folder).absolute()
        failed = Path(error.filename or cache).absolute()  # A full disk names no file.
        if failed.is_relative_to(cache) or cache.is_relative_to(failed):
            raise ErosError(
                f"cannot write to the cache {cache} ({error.strerror}), which loading {name} needs. "
                f"Set {variable} to a folder that you can write to, and that has room."
            ) from error
