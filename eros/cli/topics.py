"""Runs `eros summarize --topics`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from eros.cli.models import extractor_of, load_checker
from eros.cli.output import emit
from eros.data.examples import Example
from eros.data.sheets import write_sheet
from eros.data.traced_text import Provenance
from eros.generation.summarizer import Request, Summarizer
from eros.generation.summary import Summary
from eros.report.page import render, write_page
from eros.report.views import document_view
from eros.terminal import log, no_bars, one_line
from eros.topics import search
from eros.topics.file import Topic
from eros.topics.quotes import Quote
from eros.topics.search import TopicSearch, TopicSummary
from eros_extraction.entity import Entity, Extractor
from eros_extraction.errors import ErosError
from eros_extraction.privacy import has_privacy_labels

NOT_FOUND = "not found"


class Topics:
    """Finds each document's topics, and keeps them for the page and the sheet."""

    def __init__(self, args: Namespace, topics: Sequence[Topic], other: Sequence[str]) -> None:
        self.args = args
        self.search = TopicSearch(topics, other, search.load_encoder(args.device))
        self.extractor: Extractor | None = None
        if args.extractor and not args.model:
            self.extractor = extractor_of(args)
            if not has_privacy_labels(self.extractor):
                raise ErosError(f"--extractor {args.extractor} has none of PD-Sum's labels. Give eepd:DIR, or none.")
        self.writer: tuple[Summarizer, Request] | None = None
        self.done: list[tuple[Example, Summary | None, list[TopicSummary]]] = []

    def write_with(self, summarizer: Summarizer, request: Request) -> None:
        checker = request.checker or load_checker(self.args, summarizer.extractor)
        self.writer = summarizer, Request(request.decoding, checker=checker, candidates=request.candidates)

    def __call__(self, example: Example, summary: Summary | None = None) -> list[TopicSummary]:
        found = self.search(example)
        if self.writer and (quoted := [part for part in found if part.quotes]):
            summarizer, request = self.writer
            texts = {part.topic.name: "\n\n".join(map(_with_lead_in, part.quotes)) for part in quoted}
            asked = [Example(example.id, text, f"{example.origin}, {topic}") for topic, text in texts.items()]
            with no_bars():
                for part, (_, written) in zip(quoted, summarizer.summarize_examples(asked, request), strict=True):
                    part.summary = str(written) if written.verdict == "supported" and not written.truncated else None
        if self.args.html or self.args.sheet:
            self.done.append((example, summary, found))
        return found

    def save(self) -> None:
        args = self.args
        if args.html and self.done:
            views = []
            for number, (example, summary, found) in enumerate(self.done):
                source = (summary.provenance if summary else None) or Provenance(example.id, example.document)
                source = replace(source, privacy_entities=self._quoted_entities(source, found))
                summaries = {} if summary is None else {"Summary": summary}
                views.append(document_view(number, source, summaries, topics=found))
            write_page(args.html, render("topics.html", views))
        if args.sheet and self.done:
            rows = [
                [str(number), str(example.id), *("\n\n".join(map(_shown, part.quotes)) or NOT_FOUND for part in found)]
                for number, (example, _, found) in enumerate(self.done, start=1)
            ]
            write_sheet(args.sheet, ["number", "id", *(topic.title for topic in self.search.topics)], rows)
            log.info(f"Wrote {args.sheet}.")

    def _quoted_entities(self, source: Provenance, found: Sequence[TopicSummary]) -> list[Entity]:
        """Return the entities within the quotes, in the document's order, for the table of practices."""
        quotes = [quote for part in found for quote in part.quotes]
        if self.extractor is None:
            return [e for e in source.privacy_entities if any(q.start <= e.start < q.end for q in quotes)]
        tagged = self.extractor.with_pronouns()([quote.text for quote in quotes])
        placed = {
            quote.start + e.start: replace(e, start=quote.start + e.start, end=quote.start + e.end)
            for quote, entities in zip(quotes, tagged, strict=True)
            for e in entities
        }
        return [placed[start] for start in sorted(placed)]


def emit_topics(found: Sequence[TopicSummary]) -> None:
    for part in found:
        lines = [f"{one_line(part.topic.title)}: {part.summary or ('' if part.quotes else NOT_FOUND)}".rstrip()]
        emit("\n".join([*lines, *(f"  > {' '.join(_shown(quote).split())}" for quote in part.quotes)]) + "\n")


def _with_lead_in(quote: Quote) -> str:
    return f"{quote.lead_in} … {quote.text}" if quote.lead_in else quote.text


def _shown(quote: Quote) -> str:
    text = f"{_with_lead_in(quote)} […]" if quote.truncated else _with_lead_in(quote)
    return f"{text} (page {quote.page})" if quote.page else text
