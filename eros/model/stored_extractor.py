"""How a model's folder holds its extractor: a copy of each folder and term list, and the name of each function."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from eros.data.trust import is_trusted, trust
from eros.model.settings import SETTINGS_FILE
from eros_extraction.errors import ErosError
from eros_extraction.loader import parse_spec, spec_of

Writers = dict[str, tuple[str, Callable[[Path], object]]]
"""For each subfolder, where its content comes from, and how to write it."""


def to_store(spec: str) -> tuple[str, Writers]:
    """The spec for `eros.json`, and the subfolders that it points at."""
    parts = parse_spec(spec)
    writers = Writers()
    for at, part in enumerate(parts):
        source = Path(part.name).expanduser()
        name = _subfolder(at)
        if part.kind == "file":
            trust(part.name)
        elif part.kind == "terms":
            writers[name] = part.name, partial(_copy_into, source)
            parts[at] = part._replace(name=f"{name}/{_terms_name(source)}")
        elif part.kind != "python" and source.is_dir():
            writers[name] = part.name, partial(shutil.copytree, source, ignore=shutil.ignore_patterns("checkpoint-*"))
            parts[at] = part._replace(name=name)
    return spec_of(parts), writers


def from_store(spec: str, folder: Path) -> str:
    """The spec of `eros.json`, with whole paths to the copies in `folder`."""
    return spec_of(
        [
            part._replace(name=str(folder.resolve() / part.name)) if part.name.split("/")[0] == _subfolder(at) else part
            for at, part in enumerate(parse_spec(spec))
        ]
    )


def stored_subfolders(folder: Path) -> list[str]:
    """Those that the `eros.json` in `folder` points at."""
    try:
        parts = parse_spec(json.loads((folder / SETTINGS_FILE).read_bytes())["extractor"])
    except (OSError, ValueError, KeyError, TypeError, ErosError):
        return []
    return [_subfolder(at) for at, part in enumerate(parts) if part.name.split("/")[0] == _subfolder(at)]


def refuse_foreign_code(spec: str) -> None:
    for part in parse_spec(spec):
        if part.kind == "file" and not is_trusted(part.name):
            raise ErosError(
                f"the model's extractor is {spec}, and eros runs no code that a model names unless you trained with it "
                "here. If you trust that function, name it with --extractor."
            )


def _subfolder(number: int) -> str:
    return f"extractor-{number + 1}" if number else "extractor"


def _copy_into(source: Path, folder: Path) -> None:
    folder.mkdir()
    shutil.copyfile(source, folder / _terms_name(source))


def _terms_name(source: Path) -> str:
    return "terms.txt.gz" if source.suffix.lower() == ".gz" else "terms.txt"
