"""The scores of `eros evaluate`, with src_p by two other judges, and the recall of what the source supports."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.tables.broken_names import broken_names
from eros.data.entity_cache import with_entities
from eros.data.examples import Example
from eros.evaluation.metrics import Scores, percent_found
from eros.evaluation.row_scores import given_summaries, score_examples
from eros_extraction.loader import load_extractor
from eros_extraction.support import distinct, supports


def score(
    examples: Sequence[Example], texts: Sequence[str], spec: str, independent: str, by_sets: bool = True
) -> list[Scores]:
    """Only `by_sets` needs the documents tagged, which is slow."""
    examples = [replace(example, prediction=text) for example, text in zip(examples, texts, strict=True)]
    extractor = load_extractor(spec)
    summaries = given_summaries(examples, extractor)
    judged = given_summaries(examples, load_extractor(independent))
    rows = score_examples(examples, summaries, extractor)
    tagged = with_entities(examples, extractor, by_sets)
    for row, ours, other, (example, in_document, in_reference) in zip(rows, summaries, judged, tagged, strict=True):
        source = (example.document, in_document)
        summary = (str(ours), ours.entities)
        supported = [entity for entity in in_reference if supports(example.document, entity)]
        row["src_p_sets"] = percent_found(summary, source, "sets") if by_sets else None
        row["src_p_independent"] = percent_found((str(other), other.entities), source)
        row["supported_recall"] = percent_found(("", supported), summary)
        row["supported_entities"] = sum(supports(example.document, entity) for entity in distinct(ours.entities))
        row["broken_names"] = 100.0 * bool(broken_names(ours, example.document))
    return rows
