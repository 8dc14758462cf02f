"""Scores the summaries of examples, whoever wrote them."""

from collections.abc import Sequence

from eros.data.entity_cache import cached_entities
from eros.data.examples import Example
from eros.evaluation.metrics import Scores, score_row
from eros.inference.summary import Summary, trace
from eros.terminal import in_batches
from extraction.entity import Extractor


def given_summaries(examples: Sequence[Example], extractor: Extractor) -> list[Summary]:
    """Each example's own prediction, with its entities traced to the document."""
    texts = [example.prediction or "" for example in examples]
    rows = list(zip(examples, texts, cached_entities(extractor, texts), strict=True))
    return [
        Summary(text, trace(entities, example.document))
        for batch in in_batches(rows, 32, "Matching entities")
        for example, text, entities in batch
    ]


def score_examples(
    examples: Sequence[Example], summaries: Sequence[Summary], extractor: Extractor, matching: str = "text"
) -> list[Scores]:
    """The scores of each row. Documents are tagged only where `matching` compares sets."""
    documents = cached_entities(extractor, [e.document if matching == "sets" else "" for e in examples])
    references = cached_entities(extractor, [e.summary or "" for e in examples])
    rows = list(zip(examples, summaries, documents, references, strict=True))
    return [
        score_row(
            (str(summary), summary.entities),
            (example.document, in_document),
            None if example.summary is None else (example.summary, in_reference),
            matching,
        )
        for batch in in_batches(rows, 8, "Scoring")
        for example, summary, in_document, in_reference in batch
    ]
