"""Writes the page of `eros evaluate --html` and `eros compare --html`."""

from collections.abc import Sequence
from pathlib import Path

from eros.data.traced_text import Provenance
from eros.evaluation.bootstrap import Comparison
from eros.evaluation.systems import System
from eros.report import curves
from eros.report.page import render, write_page
from eros.report.views import document_view

WORST_ROWS = 10


def write_comparison(path: Path, systems: Sequence[System], comparison: Comparison) -> None:
    documents = []
    for number, at in enumerate(worst_rows(systems)):
        first = systems[0].rows[at]
        summaries = {system.name: system.rows[at].summary for system in systems}
        # What one model read and found relevant says nothing of the others.
        own = first.summary.provenance if len(systems) == 1 else None
        provenance = own or Provenance(first.example.id, first.example.document)
        documents.append(document_view(number, provenance, summaries, first.example.summary))
    charts = curves.charts([system.history for system in systems])
    size = {"width": curves.WIDTH, "height": curves.HEIGHT}
    write_page(path, render("comparison.html", documents, comparison=comparison, charts=charts, **size))


def worst_rows(systems: Sequence[System]) -> list[int]:
    """Return the worst rows' indices, ranked by empty summaries, failed claims, unsupported entities and ROUGE-L."""

    def badness(at: int) -> tuple[bool, int, int, float]:
        rows = [system.rows[at] for system in systems]
        return (
            any(not row.summary.strip() for row in rows),
            sum(claim.verdict != "supported" for row in rows for claim in row.summary.claims or ()),
            sum(not entity.supported for row in rows for entity in row.summary.entities),
            -min(row.scores.get("rougeL") or 0 for row in rows),
        )

    return sorted(range(len(systems[0].rows)), key=badness, reverse=True)[:WORST_ROWS]
