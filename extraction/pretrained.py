"""What every loader of pretrained weights needs: finding them by folder or Hub name, and seeing that they are whole."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from transformers import logging

from extraction.errors import ErosError, first_line


def means_a_folder(name: str) -> bool:
    """`runs/sft` is a valid Hub name too, and whoever owns it must not get to supply a user's model."""
    return name.startswith(("runs/", ".", "/", "~"))


def folder_for(name: str, marker: str) -> Path:
    """`name` as a path; or, if it is a repository on the Hub that holds the file `marker`, its download."""
    folder = Path(name).expanduser()
    if folder.exists() or means_a_folder(name):
        return folder
    try:
        # The marker's folder is named for its commit, which keeps all the files to one.
        commit = Path(hf_hub_download(name, marker)).parent.name
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError):
        return folder
    try:
        return Path(snapshot_download(name, revision=commit, ignore_patterns="checkpoint-*"))
    except OSError as error:
        raise ErosError(f"{name}: cannot download it from the Hub ({first_line(error)}). Try again.") from error


@contextmanager
def unused_weights_unreported() -> Iterator[None]:
    """transformers would print a table of the pretraining head, which is rightly left behind."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def refuse_missing_weights(loading_info: Mapping[str, Any], unless: str) -> None:
    """transformers fills in a missing weight at random. Raises ValueError for one without `unless` in its name."""
    if missing := sorted(key for key in loading_info["missing_keys"] if unless not in key):
        raise ValueError(f"{len(missing)} weights are missing, such as {missing[0]}")
