"""Arranges a document and its summaries for the templates."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from eros.data.traced_text import Provenance, TracedText
from eros.report.marks import Mark, failures_first, marked_claim, marked_entities, marked_quote, nested, status
from eros.topics.search import TopicSummary
from eros_extraction.entity import Entity
from eros_extraction.privacy import QUESTIONS
from eros_extraction.sentences import Span, sentence_spans
from eros_extraction.support import distinct
from eros_rewards.claims.scorer import Claim


@dataclass(frozen=True)
class ClaimView:
    claim: Claim
    tree: list[str | Mark]
    quotes: list[tuple[list[str | Mark], str, int | None]]
    """The claim's evidence, each piece with its anchor and its page."""


@dataclass(frozen=True)
class SummaryView:
    name: str
    summary: TracedText
    tree: list[str | Mark]
    unsupported: list[str]
    claims: list[ClaimView]
    """The summary's claims, with the failures first."""


@dataclass(frozen=True)
class DocumentView:
    id: str | int
    source: list[str | Mark]
    """The marked document, which is empty if no file has the document."""
    summaries: list[SummaryView]
    reference: str | None
    relevance: list[tuple[Entity, float, str]]
    """The copy candidates by falling Global Relevance, each with its anchor."""
    practices: list[tuple[str, list[list[Entity]]]]
    """The anchor and the cells of each sentence that describes a practice."""
    labels: set[str]
    picked: bool
    topics: list[tuple[TopicSummary, list[str]]]
    """Each topic, with the anchors of its quotes."""


def document_view(
    number: int,
    provenance: Provenance,
    summaries: Mapping[str, TracedText],
    reference: str | None = None,
    topics: Sequence[TopicSummary] = (),
) -> DocumentView:
    """Build one document's view. `number` keeps its anchors apart from those of the page's other documents."""
    document = provenance.document
    marks = dict[str, Mark]()

    def place(start: int | None, end: int | None, label: str = "", kind: str = "place") -> str:
        if start is None or end is None or not document:
            return ""
        name = f"{kind}-{number}-{start}-{end}"
        return marks.setdefault(name, Mark(start, end, kind, label, place=name)).place

    edges = [0, *(edge for span in provenance.read or [(0, len(document))] for edge in span), len(document)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        place(start, end, kind="unpicked" if provenance.picked else "unread")
    rows = [(place(*sentence, kind="sentence"), cells) for sentence, cells in _practices(provenance)]
    views = []
    for name, summary in summaries.items():
        own = [
            Mark(e.start, e.end, status(e), e.label, link=place(e.source_start, e.source_end, e.label))
            for e in marked_entities(summary)
        ]
        unsupported = [entity.text for entity in distinct(e for e in summary.entities if not e.supported)]
        claims = []
        verdicts = []
        for claim in failures_first(summary.claims or ()):
            quotes = [(marked_quote(claim, e), place(e.start, e.end, kind="sentence"), e.page) for e in claim.evidence]
            claims.append(ClaimView(claim, marked_claim(claim), quotes))
            verdicts.append(Mark(claim.start, claim.end, f"is-{claim.verdict}"))
            verdicts += [Mark(w.start, w.end, "fault") for w in claim.spans if w.text != claim.text]
        views.append(SummaryView(name, summary, nested(summary, verdicts + own), unsupported, claims))
    ranked = sorted(provenance.relevance, key=lambda pair: -pair[1])
    relevance = [(e, score, place(e.start, e.end, e.label)) for e, score in ranked]
    labeled = [e for summary in summaries.values() for e in marked_entities(summary)] + [e for e, _ in ranked]
    labels = {entity.label for entity in labeled + [e for _, cells in rows for cell in cells for e in cell]}
    quoted = [(part, [place(q.start, q.end, kind="sentence") for q in part.quotes]) for part in topics]
    source = nested(document, marks.values())
    return DocumentView(provenance.id, source, views, reference, relevance, rows, labels, provenance.picked, quoted)


def _practices(provenance: Provenance) -> Iterator[tuple[Span, list[list[Entity]]]]:
    """Yield each sentence of a policy that names data, a means or a reason, with its entities for each question."""
    entities = provenance.privacy_entities
    starts = [entity.start for entity in entities]
    for start, end in sentence_spans(provenance.document) if entities else ():
        within = entities[bisect_left(starts, start) : bisect_left(starts, end)]
        cells = {name: distinct(e for e in within if e.label in labels) for name, labels in QUESTIONS.items()}
        if cells["What"] or cells["How"] or cells["Why"]:
            yield (start, end), list(cells.values())
