"""Renders HTML pages. A page is one file, which tells the browser to load nothing and run only its own script."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from eros.data.files import replacing
from eros.data.traced_text import TracedText
from eros.report import curves, marks
from eros.report.marks import colors, markdown_marks, nested
from eros.report.views import DocumentView, document_view
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_extraction.privacy import QUESTIONS
from eros_rewards.claims.scorer import worst_first

_TEMPLATES = Environment(
    loader=PackageLoader("eros.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Report:
    """Builds one self-contained page with each summary beside its source. The page also shows in a notebook.

    Args:
        summaries: What a `Summarizer` or a `Checker` returned. Checked summaries are shown worst first.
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
        """Show the page in a frame, so that a notebook's own styles and links do not mix with the page's."""
        style = "width: 100%; height: 38em; border: 0; resize: vertical"
        source = escape(self.html)
        return f'<iframe sandbox="allow-scripts" title="Summaries" style="{style}" srcdoc="{source}"></iframe>'


def render(template: str, documents: Sequence[DocumentView], **values: Any) -> str:
    script = _TEMPLATES.get_template("page.js").render()
    return _TEMPLATES.get_template(template).render(
        documents=documents,
        colors=colors(label for document in documents for label in document.labels),
        marks=marks,
        curves=curves,
        markdown=lambda text: nested(text, markdown_marks(text)),
        checked=any(view.claims for document in documents for view in document.summaries),
        questions=QUESTIONS,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )


def write_page(path: Path, html: str) -> None:
    with replacing(path) as scratch:
        # A file's name, which is its id, can hold bytes that are no characters.
        scratch.write_text(html, encoding="utf-8", errors="backslashreplace")
    log.info(f"Wrote {path}.")
