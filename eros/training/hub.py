"""Uploads a model folder to the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HTTPError

from eros.data.run_options import CONFIG_FILE
from eros.model.folder import CARD_FILE, METRICS_FILE, MODEL_PATTERNS, RESULTS_FILE, SETTINGS_FILES
from eros.terminal import log
from eros_extraction.errors import ErosError, first_line

_TOKENIZER = ("tokenizer*", "vocab.*", "merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json")
_MODEL = (*MODEL_PATTERNS, *_TOKENIZER, "base/*", "extractor/*", "extractor-*/*")
# By name, so that checkpoints stay behind; and so do samples.jsonl and any other file with the user's documents.
_UPLOADED = (*_MODEL, CARD_FILE, CONFIG_FILE, METRICS_FILE, RESULTS_FILE)


def make_repository(name: str, private: bool | None, token: str | None = None) -> str:
    """Returns its full name. One that is there already is left as it is."""
    with _explained(name):
        return HfApi(token=token).create_repo(name, private=private, exist_ok=True).repo_id


def push(folder: Path, name: str, private: bool | None, message: str | None = None, token: str | None = None) -> str:
    """The files of an earlier model there are removed. Returns the repository's address."""
    if not any((folder / marker).is_file() for marker in SETTINGS_FILES):
        raise ErosError(f"{folder} holds no model of eros. Give the output_dir of a finished run, or a checkpoint.")
    name = make_repository(name, private, token)
    api = HfApi(token=token)
    with _explained(name):
        api.upload_folder(
            repo_id=name,
            folder_path=folder,
            commit_message=message or "Upload a model trained with eros",
            allow_patterns=list(_UPLOADED),
            delete_patterns=list(_MODEL),
        )
    log.info(f"Uploaded the model, which now loads as {name}.")
    return f"{api.endpoint}/{name}"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (HTTPError, OSError, ValueError) as error:
        raise ErosError(
            f"cannot upload to {name} ({first_line(error)}). Check the name and the network, and log in with "
            "`hf auth login`. `eros push DIR NAME` uploads a finished model."
        ) from error
