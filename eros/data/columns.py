"""Finds the columns that hold documents, summaries and ids."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eros.data.run_options import run_options
from eros_extraction.errors import ErosError

CHAT_NAMES = ("messages", "conversations")
"""A column with one of these names holds both the request and the reply."""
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
    """Normalize the case and spacing of a column's name: `Original Text` becomes `original_text`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Columns:
    """Holds the columns that the user named. For a role that is None, the usual names are tried in order."""

    document: str | None = None
    summary: str | None = None
    prediction: str | None = None
    id: str | None = None
    remembered: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The columns that a model was trained on, by role. They are tried before the usual names."""

    def match(self, role: str, header: Sequence[str]) -> str | None:
        """Return the column of `header` that plays `role`, or None."""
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
        """Return the column that plays `role`. Raises ErosError if a required or named column is missing."""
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
    """Return each role's column from the first run that names one. A run with a damaged record is skipped."""
    remembered: dict[str, str] = {}
    for model in filter(None, reversed(models)):
        with suppress(ErosError, OSError):
            run = run_options(Path(model))
            remembered |= {role: str(name) for role in USUAL_NAMES if (name := run.get(f"{role}_column"))}
    return remembered
