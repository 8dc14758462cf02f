"""Scores one summary, and averages the scores. ROUGE and entity shares run from 0 to 100."""

import math
from collections.abc import Iterable, Mapping, Sequence

from eros_extraction.entity import Entity
from eros_extraction.support import distinct, entity_key
from eros_extraction.words import count_words
from eros_rewards.checks.density import density
from eros_rewards.checks.entities import supported_share
from eros_rewards.claims.scorer import SUPPORTED, Claim, is_unanswered, overall
from eros_rewards.rouge import rouge

ROUGE = ("rouge1", "rouge2", "rougeL", "rougeLsum")
REFERENCE_METRICS = (*ROUGE, "sum_p", "sum_r", "sum_f")
REFERENCE_FREE_METRICS = ("src_p", "entities_per_summary", "words_per_summary", "density")
CLAIM_METRICS = ("supported_claims", "supported_summaries")

Scores = dict[str, float | None]
Tagged = tuple[str, Sequence[Entity]]


def sum_f(sum_p: float | None, sum_r: float | None) -> float | None:
    """Return the harmonic mean: 0 if only one of the summary and the reference has entities, and None if neither."""
    if sum_p is None and sum_r is None:
        return None
    return 2 * sum_p * sum_r / (sum_p + sum_r) if sum_p and sum_r else 0.0


def percent_found(of: Tagged, within: Tagged, matching: str = "text") -> float | None:
    """Return the percentage of one text's distinct entities that another has, or None if there are no entities.

    With `matching="text"`, the entities are looked for in the other text. With `"sets"`, the two tagged sets are
    compared, as in the SpanCopy paper.
    """
    if matching == "text":
        share = supported_share(of[1], within[0])
        return None if share is None else 100 * share
    ours, theirs = ({entity_key(entity.text) for entity in entities} for _, entities in (of, within))
    return 100 * len(ours & theirs) / len(ours) if ours else None


def score_row(summary: Tagged, source: Tagged, reference: Tagged | None, matching: str = "text") -> Scores:
    """Score one summary. Without a reference, return only the scores that need none."""
    scores: Scores = {}
    if reference is not None:
        scores |= {kind: 100 * rouge(kind, summary[0], reference[0]) for kind in ROUGE}
    scores["src_p"] = percent_found(summary, source, matching)
    if reference is not None:
        precision = percent_found(summary, reference, matching)
        recall = percent_found(reference, summary, matching)
        scores |= {"sum_p": precision, "sum_r": recall, "sum_f": sum_f(precision, recall)}
    scores |= {"entities_per_summary": len(distinct(summary[1])), "words_per_summary": count_words(summary[0])}
    return scores | {"density": density(summary[0], source[0])}


def claim_scores(claims: Sequence[Claim]) -> Scores:
    """Score a summary's claims. An unverified claim counts as unsupported, and a summary without claims gets 0."""
    if is_unanswered(claims):
        return dict.fromkeys(CLAIM_METRICS)
    supported = sum(claim.verdict == SUPPORTED for claim in claims)
    return {
        "supported_claims": 100 * supported / max(1, len(claims)),
        "supported_summaries": 100.0 * (overall(claims)[0] == SUPPORTED),
    }


def mean(values: Iterable[float | None]) -> float | None:
    """Average the values that are not None. The sum is exact, so the order of the rows cannot matter."""
    present = [value for value in values if value is not None]
    return math.fsum(present) / len(present) if present else None


def means(rows: Sequence[Mapping[str, float | None]]) -> Scores:
    """Average each score over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: mean(row.get(name) for row in rows) for name in names}


def aggregate(rows: Sequence[Scores]) -> Scores:
    """Average each score, and count the rows, the rows that src_p leaves out, and the empty summaries."""
    return {
        "rows": len(rows),
        **means(rows),
        "rows_without_entities": sum(row["src_p"] is None and row["words_per_summary"] is not None for row in rows),
        "empty_summaries": sum(row["words_per_summary"] == 0 for row in rows),
    }
