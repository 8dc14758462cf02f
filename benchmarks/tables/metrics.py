"""The tables' scores that eros does not report itself, as functions for `eros evaluate --metrics`."""

from collections import Counter
from functools import cache
from typing import Any

from benchmarks.tables.broken_names import broken_names
from eros import Entity, supports
from eros.evaluation.metrics import percent_found
from eros_extraction.loader import load_extractor
from eros_extraction.support import distinct
from eros_rewards.rouge import stems

NAMES = {
    "has_broken_name",
    "rouge1_recall",
    "src_p_by_bert",
    "src_p_by_spacy",
    "supported_entities",
    "supported_recall",
}
_extractor = cache(load_extractor)


def rouge1_recall(completions: list[str], references: list[str], **kwargs: Any) -> list[float]:
    scores = []
    for summary, reference in zip(completions, references, strict=True):
        wanted = Counter(stems(reference))
        scores.append(100 * (wanted & Counter(stems(summary))).total() / max(1, wanted.total()))
    return scores


def supported_entities(prompts: list[str], completion_entities: list[list[Entity]], **kwargs: Any) -> list[int]:
    """Count each summary's distinct entities that its document supports."""
    return [
        sum(supports(document, entity) for entity in distinct(entities))
        for document, entities in zip(prompts, completion_entities, strict=True)
    ]


def supported_recall(
    prompts: list[str], completions: list[str], reference_entities: list[list[Entity]], **kwargs: Any
) -> list[float | None]:
    """Of the reference's entities that the document supports, return the percentage that the summary has."""
    return [
        percent_found(("", [entity for entity in entities if supports(document, entity)]), (summary, []))
        for document, summary, entities in zip(prompts, completions, reference_entities, strict=True)
    ]


def has_broken_name(prompts: list[str], completions: list[str], **kwargs: Any) -> list[float]:
    """Give 100 to a summary that stutters or garbles a name, and 0 to any other."""
    return [100.0 * bool(broken_names(*row)) for row in zip(completions, prompts, strict=True)]


def src_p_by_bert(prompts: list[str], completions: list[str], **kwargs: Any) -> list[float | None]:
    return src_p_by("hf:dslim/bert-base-NER", prompts, completions)


def src_p_by_spacy(prompts: list[str], completions: list[str], **kwargs: Any) -> list[float | None]:
    return src_p_by("spacy:en_core_web_sm", prompts, completions)


def src_p_by(spec: str, documents: list[str], summaries: list[str]) -> list[float | None]:
    """Return each summary's src_p by another extractor than the one that training used."""
    return [
        percent_found((summary, entities), (document, []))
        for document, summary, entities in zip(documents, summaries, _extractor(spec)(summaries), strict=True)
    ]
