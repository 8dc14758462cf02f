"""Uploads a model folder to the Hugging Face Hub."""

from contextlib import AbstractContextManager
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HTTPError

from eros.model.folder import BASE_FOLDER, MODEL_NAMES, SETTINGS_FILES, matching
from eros.model.sharing import public_view
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error

_REPLACED = (*MODEL_NAMES, *(f"{BASE_FOLDER}/{name}" for name in MODEL_NAMES), "extractor/*", "extractor-[0-9]/*")


def make_repository(name: str, private: bool | None, token: str | None = None) -> str:
    """Make the repository, unless it exists, and return its full name."""
    with _explained(name):
        return HfApi(token=token).create_repo(name, private=private, exist_ok=True).repo_id


def push(
    folder: Path, name: str, private: bool | None, include_terms: bool, message: str | None, token: str | None
) -> str:
    """Upload the model in place of any earlier one in the repository, and return the repository's address."""
    if not matching(folder, SETTINGS_FILES):
        raise ErosError(f"{folder} holds no model of eros. Give the output_dir of a finished run, or a checkpoint.")
    name = make_repository(name, private, token)
    api = HfApi(token=token)
    with public_view(folder, include_terms) as view, _explained(name):
        message = message or "Upload a model trained with eros"
        api.upload_folder(repo_id=name, folder_path=view, commit_message=message, delete_patterns=list(_REPLACED))
    log.info(f"Uploaded the model, which now loads as {name}.")
    return f"{api.endpoint}/{name}"


def _explained(name: str) -> AbstractContextManager[None]:
    advice = (
        "Check the name and the network, and log in with `hf auth login`. `eros push DIR NAME` uploads a finished "
        "model."
    )
    return as_eros_error(f"cannot upload to {name}", advice, HTTPError, OSError, ValueError)
