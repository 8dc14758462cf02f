"""What leaves a model's folder, in an upload or a copy: the files that eros wrote, without a user's secrets."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from eros.data.run_options import CONFIG_FILE, run_options, without_secrets
from eros.model.folder import CARD_FILE, METRICS_FILE, RESULTS_FILE, VALUE_HEAD_FILE, matching
from eros.model.manifest import MANIFEST_FILE, Manifest, stamps
from eros.model.older_folders import is_eros_card
from eros.model.settings import SETTINGS_FILE
from eros.terminal import log
from eros_extraction.loader import DEFAULT_EXTRACTOR, parse_spec, spec_of

_SHARED_RECORDS = (CARD_FILE, CONFIG_FILE, METRICS_FILE, RESULTS_FILE, VALUE_HEAD_FILE)
"""The other records quote the user's documents, or serve only to resume."""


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
        _write_manifest(Path(scratch))
        yield Path(scratch)


@contextmanager
def public_view(folder: Path, include_terms: bool) -> Iterator[Path]:
    """Yield `own_view`, without the values of rewards' arguments and, unless asked for, without term lists."""
    with own_view(folder) as view:
        if options := run_options(view):
            _rewrite(view / CONFIG_FILE, yaml.safe_dump(without_secrets(options), sort_keys=False))
        if not include_terms and (view / SETTINGS_FILE).exists():
            _remove_terms(view)
        _write_manifest(view)
        yield view


def _write_manifest(view: Path) -> None:
    entries = sorted(path for path in view.iterdir() if path.name != MANIFEST_FILE)
    model = (path for path in entries if path.name not in _SHARED_RECORDS)
    Manifest(stamps(view, model), stamps(view, matching(view, _SHARED_RECORDS))).write(view)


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
