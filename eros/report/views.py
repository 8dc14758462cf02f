"""Arranges a document and its summaries for the templates."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from eros.data.traced_text import Provenance, TracedText
from eros.report import marks
from eros.report.marks import Mark, marked_entities, nested
from eros.topics.quotes import MAX_CHARS, Quote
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
    topics: list[tuple[TopicSummary, list[tuple[str, str]]]]
    """Each topic, with the anchor of each quote and, if the quote is truncated, of the rest of its sentence."""


def document_view(
    number: int,
    provenance: Provenance,
    summaries: Mapping[str, TracedText],
    reference: str | None = None,
    topics: Sequence[TopicSummary] = (),
) -> DocumentView:
    """Build one document's view. `number` keeps its anchors apart from those of the page's other documents."""
    document = provenance.document
    places = dict[str, Mark]()

    def place(start: int | None, end: int | None, label: str = "", kind: str = "place") -> str:
        if start is None or end is None or not document:
            return ""
        name = f"{kind}-{number}-{start}-{end}"
        return places.setdefault(name, Mark(start, end, kind, label, place=name)).place

    def place_of_rest(quote: Quote) -> str:
        rest = sentence_spans(document[quote.end : quote.end + MAX_CHARS]) if quote.truncated else []
        return place(quote.end + rest[0][0], quote.end + rest[0][1], kind="sentence") if rest else ""

    edges = [0, *(edge for span in provenance.read or [(0, len(document))] for edge in span), len(document)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        place(start, end, kind="unpicked" if provenance.picked else "unread")
    rows = [(place(*sentence, kind="sentence"), cells) for sentence, cells in _practices(provenance)]
    views = []
    for at, (name, summary) in enumerate(summaries.items()):
        own = [
            Mark(e.start, e.end, marks.status(e), e.label, link=place(e.source_start, e.source_end, e.label))
            for e in marked_entities(summary)
        ]
        unsupported = [entity.text for entity in distinct(e for e in summary.entities if not e.supported)]
        claims = []
        verdicts = []
        for claim in marks.failures_first(summary.claims or ()):
            shown = marks.as_checked(summary, claim)
            links = [place(e.start, e.end, kind="sentence") for e in shown.evidence]
            quotes = [(marks.marked_quote(shown, e), to, e.page) for e, to in zip(shown.evidence, links, strict=True)]
            claims.append(ClaimView(shown, marks.marked_claim(shown), quotes))
            verdicts.append(Mark(claim.start, claim.end, f"is-{claim.verdict}", link=" ".join(links)))
            verdicts += [Mark(w.start, w.end, "fault") for w in claim.spans if w.text != claim.text]
        # The first summary is set against the last, and each of the others against the first.
        other = list(summaries.values())[0 if at else -1]
        changes = marks.differing_marks(summary, other) if other != summary else []
        tree = nested(summary, marks.markdown_marks(summary) + verdicts + own + changes)
        views.append(SummaryView(name, summary, tree, unsupported, claims))
    ranked = sorted(provenance.relevance, key=lambda pair: -pair[1])
    relevance = [(e, score, place(e.start, e.end, e.label)) for e, score in ranked]
    labeled = [e for summary in summaries.values() for e in marked_entities(summary)] + [e for e, _ in ranked]
    labels = {entity.label for entity in labeled + [e for _, cells in rows for cell in cells for e in cell]}
    quoted = [
        (part, [(place(q.start, q.end, kind="sentence"), place_of_rest(q)) for q in part.quotes]) for part in topics
    ]
    source = nested(document, places.values())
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
