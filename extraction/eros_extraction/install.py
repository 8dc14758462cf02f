"""Installs spaCy's English pipeline, which is not on PyPI."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from eros_extraction.errors import ErosError

PIPELINE = "en_core_web_sm"
_TIMEOUT_SECONDS = 600


def install_english_pipeline() -> str:
    """Install the pipeline from spaCy's own releases, or else from conda-forge, and return where it came from."""
    if _installed():
        return "already installed"
    if _succeeds([sys.executable, "-m", "spacy", "download", PIPELINE]) and _installed():
        return "installed by `spacy download`"
    if _copy_from_conda_forge() and _installed():
        return "installed from conda-forge"
    raise ErosError(
        f"could not install {PIPELINE}: `python -m spacy download {PIPELINE}` failed, and neither micromamba "
        f"nor conda could fetch spacy-model-{PIPELINE} from conda-forge. Download its wheel from "
        "https://github.com/explosion/spacy-models/releases on another machine, and `pip install` that file."
    )


def _installed() -> bool:
    invalidate_caches()
    return find_spec(PIPELINE) is not None


def _succeeds(command: list[str]) -> bool:
    try:
        return subprocess.run(command, capture_output=True, timeout=_TIMEOUT_SECONDS).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def _copy_from_conda_forge() -> bool:
    conda = shutil.which("micromamba") or shutil.which("conda")
    if conda is None:
        return False
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "env")
        options = ["--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"]
        if not _succeeds([conda, "create", *options, "--prefix", str(prefix), f"spacy-model-{PIPELINE}"]):
            return False
        for metadata in prefix.rglob(f"{PIPELINE}-*.dist-info"):
            for folder in (metadata, metadata.with_name(PIPELINE)):
                shutil.copytree(folder, Path(sysconfig.get_path("purelib"), folder.name), dirs_exist_ok=True)
    return True
