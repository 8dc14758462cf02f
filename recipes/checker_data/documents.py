"""Read the documents whose summaries are labelled for the checker: public rows, and model-written texts."""

import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIN_WORDS = 70
MAX_PUBLIC_WORDS = 450
# The files of each field in the data folder. Their licenses allow training the checker that ships.
PUBLIC = {
    "news": ["claims/defacto_train", "claims/bump", "claims/frank"],
    "clinical": ["mts_dialog/train"],
    "papers": ["scitldr/train"],
}
# The prefixes of each field's files of model-written documents.
WRITTEN = {
    "conversations": ["chat", "talk"],
    "meetings": ["meeting"],
    "contracts": ["contract"],
    "policies": ["policy"],
}
# Results are measured on these files, which share some articles with the files above.
HELD_OUT = ["xsum/validation", "xsum/test", "cnndm/validation", "claims/cliff", "claims/faithbench"]


@dataclass(frozen=True)
class Document:
    id: str
    source: str  # The public file that has a row with this id, or "written".
    text: str
    reference: str | None = None


def read_rows(data: Path, name: str) -> list[dict[str, Any]]:
    with (data / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def field_documents(field: str, data: Path, written: Path) -> list[Document]:
    """Return the field's documents in a fixed random order."""
    if field in PUBLIC:
        documents = list(_public_documents(PUBLIC[field], data))
    else:
        files = sorted(file for prefix in WRITTEN[field] for file in written.glob(f"{prefix}-*.txt"))
        documents = [document for file in files for document in _written_documents(file)]
    return sorted(documents, key=lambda document: random.Random(document.id).random())


def _public_documents(names: list[str], data: Path) -> Iterator[Document]:
    seen = {opening(row["document"]) for name in HELD_OUT for row in read_rows(data, name)}
    for name in names:
        for row in read_rows(data, name):
            first_letters = opening(row["document"])
            if first_letters not in seen and MIN_WORDS <= len(row["document"].split()) <= MAX_PUBLIC_WORDS:
                seen.add(first_letters)
                yield Document(row["id"], name, row["document"], row.get("summary"))


def opening(text: str) -> str:
    """Return a text's first letters, which identify it across data sets that space and case it differently."""
    return re.sub("[^a-z]", "", text[:400].lower())[:100]


def _written_documents(file: Path) -> Iterator[Document]:
    """Read a file in which each document follows a line `=====`, and ends with a line `SUMMARY: ...`."""
    blocks = re.split(r"^=====[^\S\n]*\n", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
    for number, block in enumerate(blocks[1:], start=1):
        text, marker, summary = block.rpartition("\nSUMMARY:")
        if not marker:
            raise ValueError(f"Document {number} of {file} has no line that begins with SUMMARY:.")
        yield Document(f"{file.stem}-{number}", "written", text.strip(), summary.strip())
