"""Finds the columns that hold documents, summaries and ids."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eros.data.run_options import run_options
from eros_extraction.errors import ErosError

CHAT_NAMES = ("messages", "conversations")
"""Of a column that holds both the request and the reply."""
USUAL_NAMES = {
    "document": (
        "document",
        "original_text",
        "article",
        "text",
        "dialogue",
        "report",
        "content",
        "body",
        "prompt",
        "input",
        *CHAT_NAMES,
        "source",
        "context",
    ),
    "summary": (
        "summary",
        "highlights",
        "abstract",
        "reference",
        "reference_summary",
        "target",
        "completion",
        "output",
    ),
    "prediction": ("prediction",),
    "id": ("id", "policy_names", "article_id", "document_id", "doc_id"),
}


def plain(name: str) -> str:
    """A header without its case and spacing: `Original Text` is `original_text`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Columns:
    """The columns that the user named. Where one is None, the usual names are tried in order."""

    document: str | None = None
    summary: str | None = None
    prediction: str | None = None
    id: str | None = None
    remembered: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By role, those that a model was trained on. They are tried before the usual names."""

    def match(self, role: str, header: Sequence[str]) -> str | None:
        """The column of `header` that plays `role`, if there is one."""
        chosen = getattr(self, role)
        if chosen in header:
            return chosen
        if not chosen and self.remembered.get(role) in header:
            return self.remembered[role]
        for wanted in [plain(chosen)] if chosen else USUAL_NAMES[role]:
            for name in header:
                if plain(name) == wanted:
                    return name
        if role == "summary" and not chosen and (document := self.match("document", header)):
            return document if plain(document) in CHAT_NAMES else None
        return None

    def find(self, role: str, header: Sequence[str], source: str, required: bool) -> str | None:
        """As `match`, but a column that is required, or was named, must be there."""
        found = self.match(role, header)
        chosen = getattr(self, role)
        if found is None and (required or chosen):
            wanted = f"column {chosen!r}" if chosen else f"{role} column"
            other_way = ", or write the summaries with --model" if role == "prediction" else ""
            raise ErosError(
                f"{source}: there is no {wanted}. Its columns are {', '.join(map(repr, header))}. "
                f"Name the right one with --{role}_column{other_way}."
            )
        return found


def remembered_columns(models: Sequence[str | None]) -> dict[str, str]:
    """Of the first of these runs that names each. A model whose record is damaged is still of use."""
    remembered: dict[str, str] = {}
    for model in filter(None, reversed(models)):
        with suppress(ErosError, OSError):
            run = run_options(Path(model))
            remembered |= {role: str(name) for role in USUAL_NAMES if (name := run.get(f"{role}_column"))}
    return remembered
