"""Shares a model, on the Hub or in a copy. Only what eros wrote leaves its folder, without a user's secrets."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import yaml
from huggingface_hub import HfApi
from huggingface_hub.errors import HTTPError

from eros.data.run_options import CONFIG_FILE, run_options, without_secrets
from eros.model import folder as files
from eros.model.manifest import Manifest, record_all
from eros.model.older_folders import is_eros_card
from eros.model.settings import SETTINGS_FILE
from eros.terminal import log
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.loader import DEFAULT_EXTRACTOR, parse_spec, spec_of

_SHARED_RECORDS = (files.CARD_FILE, CONFIG_FILE, files.METRICS_FILE, files.RESULTS_FILE, files.VALUE_HEAD_FILE)
"""The other records quote the user's documents, or serve only to resume."""
_BASE_NAMES = [f"{files.BASE_FOLDER}/{name}" for name in files.MODEL_NAMES]
_REPLACED = [*files.MODEL_NAMES, *_BASE_NAMES, "extractor/*", "extractor-[0-9]/*"]


@contextmanager
def own_view(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder with links to the model that eros wrote in `folder`, and to the model's records.

    Libraries load any file that has a name they know, so even loading the folder itself could take in a user's file.
    """
    manifest = Manifest.read(folder)
    records = [name for name in _SHARED_RECORDS if name in manifest.records and (folder / name).exists()]
    with tempfile.TemporaryDirectory() as scratch:
        for name in [*manifest.model, *records]:
            path = folder / name
            if name in records and not (manifest.owns(folder, path) or is_eros_card(path)):
                log.warning(f"{path} has been changed since eros wrote it, so it is left out.")
            elif path.exists():
                _link(path, Path(scratch, name))
        record_all(Path(scratch), manifest.model)
        yield Path(scratch)


@contextmanager
def public_view(folder: Path, include_terms: bool) -> Iterator[Path]:
    """Yield `own_view`, without the values of rewards' arguments and, unless asked for, without term lists."""
    with own_view(folder) as view:
        if options := run_options(view):
            _rewrite(view / CONFIG_FILE, yaml.safe_dump(without_secrets(options), sort_keys=False))
        if not include_terms and (view / SETTINGS_FILE).exists():
            _remove_terms(view)
        record_all(view, Manifest.read(view).model)
        yield view


def make_repository(name: str, private: bool | None, token: str | None = None) -> str:
    """Make the repository, unless it exists, and return its full name."""
    with _explained(name):
        return HfApi(token=token).create_repo(name, private=private, exist_ok=True).repo_id


def push(
    folder: Path, name: str, private: bool | None, include_terms: bool, message: str | None, token: str | None
) -> str:
    """Upload the model in place of any earlier one in the repository, and return the repository's address."""
    if not files.matching(folder, files.SETTINGS_FILES):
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


def _remove_terms(view: Path) -> None:
    settings = json.loads((view / SETTINGS_FILE).read_bytes())
    parts = parse_spec(settings["extractor"])
    term_lists = [part for part in parts if part.kind == "terms"]
    if not term_lists:
        return
    for part in term_lists:
        if (view / part.name).parent.parent == view:
            shutil.rmtree((view / part.name).parent, ignore_errors=True)
    settings["extractor"] = spec_of([part for part in parts if part not in term_lists]) or DEFAULT_EXTRACTOR
    _rewrite(view / SETTINGS_FILE, json.dumps(settings, indent=2) + "\n")
    log.warning(
        f"the extractor's term list may be private, so it is left out. The copy finds entities by "
        f"{settings['extractor']} alone, and may word its summaries differently. To share the list, give "
        "--include-terms, or in training --hub_include_terms."
    )


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.symlink_to(source.resolve())
    except OSError:  # Windows lets few users make links.
        shutil.copyfile(source, target)


def _rewrite(link: Path, text: str) -> None:
    link.unlink()
    link.write_text(text, encoding="utf-8")
