"""Read `claims.jsonl.xz`, the model-labelled claims. `README.md` gives its format."""

import hashlib
import json
import lzma
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from recipes.checker_data.documents import read_rows

FILE = Path(__file__).with_name("claims.jsonl.xz")
WRITTEN = "written"
TEXT_FIELDS = "claim", "correction", "paraphrase", "planted"

Pieces = list[str | list[int]]
"""A text about a public document is stored as its own words, and as offsets for the words that it quotes."""


def quotable(document: str, reference: str | None) -> str:
    """Return the text in which the offsets of a quotation count."""
    return " ".join(f"{document} {reference or ''}".split())


def checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def joined(pieces: Pieces, source: str) -> str:
    return "".join(piece if isinstance(piece, str) else source[piece[0] : piece[1]] for piece in pieces)


def stored_documents() -> list[dict[str, Any]]:
    with lzma.open(FILE, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def labelled_documents(data: Path) -> Iterator[dict[str, Any]]:
    """Yield each document with its claims. The public documents' texts are read from the folder `data`."""
    rows_by_id = cache(lambda name: {row["id"]: row for row in read_rows(data, name)})
    for document in stored_documents():
        if document["source"] != WRITTEN:
            row = rows_by_id(document["source"]).get(document["id"])
            source = quotable(row["document"], row.get("summary")) if row else ""
            if not row or checksum(source) != document["checksum"]:
                raise ValueError(f"{data / document['source']}.jsonl lacks the labelled text of row {document['id']}.")
            document["text"] = row["document"]
            for claim in document["claims"]:
                claim |= {name: joined(claim[name], source) for name in TEXT_FIELDS if name in claim}
        yield document
