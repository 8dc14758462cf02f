"""The page of `eros summarize --html` and `eros check --html`."""

from collections.abc import Iterable
from pathlib import Path

from eros.data.traced_text import TracedText
from eros.report.page import in_frame, render, write_page
from eros.report.views import document_view
from eros_extraction.errors import ErosError
from eros_rewards.claims.scorer import worst_first


class Report:
    """One self-contained page with each summary beside its source. It shows in a notebook.

    Args:
        summaries: What a `Summarizer` or a `Checker` returned. Those whose claims were checked come worst first.
    """

    html: str

    def __init__(self, summaries: TracedText | Iterable[TracedText]) -> None:
        documents = []
        for number, summary in enumerate([summaries] if isinstance(summaries, str) else summaries):
            if not isinstance(summary, TracedText) or summary.provenance is None:
                raise ErosError(f"summaries[{number}] has no source. Pass what a Summarizer returned, unchanged.")
            documents.append(document_view(number, summary.provenance, {"Summary": summary}))
        if all(document.summaries[0].summary.claims is not None for document in documents):
            documents = [documents[at] for at in worst_first([d.summaries[0].summary.claims or [] for d in documents])]
        self.html = render("summaries.html", documents)

    def save(self, path: str | Path) -> None:
        write_page(Path(path), self.html)

    def _repr_html_(self) -> str:
        return in_frame(self.html)
