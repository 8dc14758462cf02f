"""Scores the summaries of examples, whoever wrote them."""

from collections.abc import Sequence

from eros.data.casing import warn_if_lower_cased
from eros.data.entity_cache import cached_entities, with_entities
from eros.data.examples import Example
from eros.evaluation.metrics import Scores, score_row
from eros.extraction.entity import Extractor
from eros.generation.summary import Summary, trace
from eros.terminal import each


def given_summaries(examples: Sequence[Example], extractor: Extractor) -> list[Summary]:
    """Each example's own prediction, with its entities traced to the document."""
    warn_if_lower_cased(examples, extractor)
    texts = [example.prediction or "" for example in examples]
    rows = list(zip(examples, texts, cached_entities(extractor, texts), strict=True))
    return [
        Summary(text, trace(entities, example.document)) for example, text, entities in each(rows, "Matching entities")
    ]


def score_examples(
    examples: Sequence[Example], summaries: Sequence[Summary], extractor: Extractor, matching: str = "text"
) -> list[Scores]:
    """The scores of each row. Documents are tagged only where `matching` compares sets."""
    rows = with_entities(examples, extractor, tag_sources=matching == "sets")
    return [
        score_row(
            (str(summary), summary.entities),
            (example.document, in_document),
            None if example.summary is None else (example.summary, in_reference),
            matching,
        )
        for (example, in_document, in_reference), summary in zip(each(rows, "Scoring"), summaries, strict=True)
    ]
