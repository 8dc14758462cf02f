"""Stores a model's extractor in its folder: a copy of each folder and term list, and the name of each function."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from eros.data.trust import is_trusted, trust
from eros.model.folder import EXTRACTOR_FOLDER, MODEL_NAMES, matching
from eros.model.manifest import Manifest
from eros_extraction.errors import ErosError
from eros_extraction.loader import parse_spec, spec_of

_SPACY_NAMES = ("meta.json", "config.cfg", "tokenizer", "vocab")
_TRANSFORMERS_NAMES = (
    "pytorch_model.bin vocab.txt vocab.json merges.txt special_tokens_map.json added_tokens.json spiece.model "
    "spm.model sentencepiece.bpe.model tokenizer.model bpe.codes"
).split()

Writers = dict[str, tuple[str, Callable[[Path], object]]]
"""Each subfolder has the name of its source, and a function that writes the subfolder."""


def to_store(spec: str) -> tuple[str, Writers]:
    """Return the spec to write in `eros.json`, and a writer for each subfolder that the spec points at."""
    parts = parse_spec(spec)
    writers = Writers()
    for at, part in enumerate(parts):
        source = Path(part.name).expanduser()
        name = f"extractor-{at + 1}" if at else "extractor"
        if part.kind == "file":
            trust(part.name)
        elif part.kind == "terms":
            file = "terms.txt.gz" if source.suffix.lower() == ".gz" else "terms.txt"
            writers[name] = part.name, partial(_copy_terms, source, file)
            parts[at] = part._replace(name=f"{name}/{file}")
        elif part.kind != "python" and source.is_dir():
            writers[name] = part.name, partial(_copy_tagger, source)
            parts[at] = part._replace(name=name)
    return spec_of(parts), writers


def from_store(spec: str, folder: Path) -> str:
    """Return the spec of `eros.json`, with absolute paths to the copies in `folder`."""
    parts = parse_spec(spec)
    for at, part in enumerate(parts):
        if EXTRACTOR_FOLDER.fullmatch(part.name.partition("/")[0]):
            parts[at] = part._replace(name=str(folder.resolve() / part.name))
    return spec_of(parts)


def refuse_foreign_code(spec: str) -> None:
    for part in parse_spec(spec):
        if part.kind == "file" and not is_trusted(part.name):
            raise ErosError(
                f"the model's extractor is {spec}, and eros runs no code that a model names unless you trained with it "
                "here. If you trust that function, name it with --extractor."
            )


def _copy_tagger(source: Path, folder: Path) -> None:
    """Copy the files that the tagger loads from. Its folder may hold its training data too."""
    if (source / "meta.json").exists():
        meta = json.loads((source / "meta.json").read_bytes())
        names = [*_SPACY_NAMES, *meta.get("components", meta.get("pipeline", []))]
    else:
        names = list(Manifest.read(source).model) or [*MODEL_NAMES, *_TRANSFORMERS_NAMES]
    folder.mkdir()
    for path in matching(source, names):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)


def _copy_terms(source: Path, name: str, folder: Path) -> None:
    folder.mkdir()
    shutil.copyfile(source, folder / name)
