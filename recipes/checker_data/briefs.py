"""Read the model-labelled rows. Public sets have few short claims about long documents, and none about chats."""

import json
from collections.abc import Iterator
from pathlib import Path

import regex
import yaml

from eros.data.documents.files import document_of, kind_by_name

_CHOICE = regex.compile(r"\{([^/}]*)/([^}]*)\}")


def briefs(data: Path) -> Iterator[tuple[str, str, str]]:
    """Yield a document with a true claim and a false claim."""
    for source, claims in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8")).items():
        name, _, wanted = source.partition(" ")
        if wanted:
            document = _documents(data / name)[wanted]
        else:
            document = document_of((data / name).read_bytes(), kind_by_name(data / name) or "text", name).document
        for claim in claims:
            yield document, _CHOICE.sub(r"\1", claim), _CHOICE.sub(r"\2", claim)


def chats(data: Path) -> Iterator[tuple[str, str, bool]]:
    """Yield a conversation, a claim, and whether the claim is true."""
    documents = _documents(data / "dialogsum" / "validation.jsonl")
    for row, faithful, claim in yaml.safe_load(Path(__file__).with_name("chats.yaml").read_text("utf-8")):
        yield documents[row].replace("#Person1#", "Alex").replace("#Person2#", "Sam"), claim, faithful


def _documents(path: Path) -> dict[str, str]:
    return {row["id"]: row["document"] for row in map(json.loads, path.read_text("utf-8").splitlines())}
