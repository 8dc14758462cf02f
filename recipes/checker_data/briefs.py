"""Read the model-labelled claims of `briefs.yaml`. Public sets have few short claims about long documents."""

from collections.abc import Iterator
from pathlib import Path

import regex
import yaml

from eros.data.documents.files import document_of, kind_by_name

_CHOICE = regex.compile(r"\{([^/}]*)/([^}]*)\}")


def briefs(data: Path) -> Iterator[tuple[str, str, str]]:
    """Yield a document with a true claim and a false claim."""
    for name, claims in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8")).items():
        document = document_of((data / name).read_bytes(), kind_by_name(data / name) or "text", name).document
        for claim in claims:
            yield document, _CHOICE.sub(r"\1", claim), _CHOICE.sub(r"\2", claim)
