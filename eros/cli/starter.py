"""Runs `eros setup`, `eros init` and `eros data fetch`, which give a new installation what it needs."""

import shutil
from argparse import Namespace
from pathlib import Path

import eros
from eros.cli.output import emit
from eros.data.downloads import CREDITS, fetch_defacto, fetch_pd_sum
from eros.data.files import replacing
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_extraction.install import PIPELINE, install_english_pipeline

_FOLDERS = ("accelerate_configs", "examples", "recipes")


def setup(args: Namespace) -> None:
    log.info(f"{PIPELINE}: {install_english_pipeline()}.")


def fetch(args: Namespace) -> None:
    download = fetch_defacto if args.name == "defacto" else fetch_pd_sum
    for path in download(args.folder, args.base_url):
        emit(str(path))
    emit(f"\n{CREDITS[args.name]}")


def init(args: Namespace) -> None:
    package = Path(eros.__file__).resolve().parent
    # A wheel carries the folders inside the package. A checkout has them beside it.
    root = package / "starter" if (package / "starter").is_dir() else package.parent
    copies = [
        (path, args.folder / path.relative_to(root))
        for name in _FOLDERS
        for path in sorted((root / name).rglob("*"))
        if path.is_file() and not {"__pycache__", "checker_data"} & set(path.relative_to(root).parts)
    ]
    if not (args.folder / "README.md").exists():
        copies.append((root / "recipes/README.md", args.folder / "README.md"))
    for path, target in copies:
        if target.exists() and target.read_bytes() != path.read_bytes():
            raise ErosError(
                f"{target} is there already, and differs from eros's copy. Move it, or name another folder."
            )
    for path, target in copies:
        if not target.exists():
            with replacing(target) as scratch:
                shutil.copyfile(path, scratch)
    log.info(f"Wrote {', '.join(_FOLDERS)} in {args.folder}. Start with recipes/README.md.")
