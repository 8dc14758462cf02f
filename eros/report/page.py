"""Fills a template. A page is one file, and tells the browser to load nothing and to run no script but its own."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from eros.data.files import replacing
from eros.report.marks import HUES, PROBLEMS, SIGNS, VERDICT_SIGNS, claim_count, colors
from eros.report.views import DocumentView
from eros_extraction.privacy import QUESTIONS

_TEMPLATES = Environment(
    loader=PackageLoader("eros.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, documents: Sequence[DocumentView], **values: Any) -> str:
    script = _TEMPLATES.get_template("page.js").render()
    return _TEMPLATES.get_template(template).render(
        documents=documents,
        colors=colors(label for document in documents for label in document.labels),
        hues=HUES,
        signs=SIGNS,
        verdict_signs=VERDICT_SIGNS,
        problems=PROBLEMS,
        claim_count=claim_count,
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


def in_frame(html: str) -> str:
    """For a notebook, whose own styles and links must not mix with the page's."""
    style = "width: 100%; height: 38em; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" title="Summaries" style="{style}" srcdoc="{escape(html)}"></iframe>'
