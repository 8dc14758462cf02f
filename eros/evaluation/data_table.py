"""Describes a data set as the SpanCopy paper's data table does, and builds that paper's "filtered" set."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from eros.data.alignment import Target
from eros.data.entity_cache import with_entities
from eros.data.examples import Example
from eros.data.preparation import Prepared
from eros.data.tagger_fit import warn_if_tagger_unfit
from eros.evaluation.metrics import Scores, means, percent_found
from eros.generation.checker import Checker
from eros.generation.summary import Summary
from eros.terminal import each, log
from eros_extraction.entity import Extractor
from eros_extraction.support import distinct
from eros_extraction.words import count_words
from eros_rewards.claims.scorer import SUPPORTED, UNSUPPORTED, is_unanswered, supported_part

_PERCENT: dict[str | None, float] = {SUPPORTED: 100, UNSUPPORTED: 0}


def describe(rows: Sequence[Prepared], targets: Sequence[Target] | None, matching: str) -> Scores:
    """Return the statistics' means over the rows, with shares from 0 to 100. References count only with `targets`."""
    labeled = zip_longest(each(rows, "Counting"), targets or ())
    scores = [_describe_row(row, target, matching) for row, target in labeled]
    return {"rows": len(rows), **means(scores)}


def supported_rows(examples: Sequence[Example], extractor: Extractor, matching: str) -> list[Example]:
    """Return the rows whose reference entities are all in the source."""
    warn_if_tagger_unfit(examples, extractor)
    rows = with_entities(examples, extractor, tag_sources=matching == "sets")
    return [
        example
        for example, in_document, in_reference in each(rows, "Filtering")
        if percent_found(("", in_reference), (example.document, in_document), matching) in (None, 100)
    ]


def checked_references(examples: Sequence[Example], checker: Checker) -> list[Summary]:
    return list(checker.check_examples([replace(example, prediction=example.summary) for example in examples]))


def reference_support(examples: Sequence[Example], checker: Checker) -> Scores:
    """Return the percentages of the references, and of their claims, that the documents support.

    A reference or a claim that cannot be verified is left out, and a percentage of nothing is None.
    """
    checked = checked_references(examples, checker)
    of_references = [{"supported_references": _PERCENT.get(reference.verdict)} for reference in checked]
    of_claims = [{"supported_claims": _PERCENT.get(claim.verdict)} for each in checked for claim in each.claims or ()]
    return means(of_references) | means(of_claims or [{"supported_claims": None}])


def supported_references(examples: Sequence[Example], checker: Checker, shorten: bool) -> list[tuple[Example, str]]:
    """Return the rows whose reference's claims all hold. With `shorten`, add the supported part of other references."""
    kept = []
    for example, checked in zip(examples, checked_references(examples, checker), strict=True):
        if unanswered := is_unanswered(checked.claims or []):
            log.warning(f"{example.origin}: the checker gave no answer, so the row is kept unchecked.")
        if checked.verdict == SUPPORTED or unanswered:
            kept.append((example, str(checked)))
        elif shorten and (text := supported_part(checked, checked.claims or [])):
            kept.append((example, text))
    return kept


def _describe_row(row: Prepared, target: Target | None, matching: str) -> Scores:
    source = row.example.document, row.source_entities
    scores: Scores = {
        "words_per_document": count_words(source[0]),
        "entities_per_document": len(distinct(source[1])),
        "documents_cut": 100 * bool(row.source.tokens_cut),
    }
    if target is None:
        return scores
    reference = row.example.summary or "", row.reference_entities
    src_p = percent_found(reference, source, matching)
    return scores | {
        "words_per_summary": count_words(reference[0]),
        "entities_per_summary": len(distinct(reference[1])),
        "summaries_cut": 100 * bool(target.tokens_cut),
        "src_p": src_p,
        "src_r": percent_found(source, reference, matching),
        "kept_by_filter": 100 * (src_p in (None, 100)),
    }
