"""Labeled summaries to the passages and claims that the checker would be asked about."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from eros.data.entity_cache import summary_entities
from eros.data.labeled_summaries import LabeledSummary, pairs_of
from eros.terminal import each, log, some
from eros_extraction.entity import Extractor
from eros_rewards.claims.questions import questions
from eros_rewards.claims.retrieval import Retrieve, by_words

Pair = tuple[str, str]
"""A passage and a claim."""


class ClaimGroup(NamedTuple):
    """All of `true` hold, and at least one of `false` does not. Either can be empty."""

    true: list[Pair]
    false: list[Pair]


def with_corrections(rows: Sequence[LabeledSummary]) -> list[LabeledSummary]:
    """A false summary's correction becomes its true partner."""
    found = []
    for at, row in enumerate(rows):
        if row.faithful is False and row.correction and row.correction != row.example.prediction:
            row = replace(row, pair=row.pair or f"correction {at}")
            found.append(LabeledSummary(replace(row.example, prediction=row.correction), True, row.pair))
        found.append(row)
    return found


def claim_groups(
    rows: Sequence[LabeledSummary], extractor: Extractor, retrieve: Retrieve = by_words
) -> list[ClaimGroup]:
    """Of a pair, only the claims in which the two differ are kept: the others say nothing of the error."""
    texts = [row.example.prediction or "" for row in rows]
    asked: list[list[tuple[str, str]]] = []
    labeled: dict[int, list[ClaimGroup]] = {}
    for row, text, entities in zip(
        each(rows, "Finding evidence"), texts, summary_entities(extractor, texts), strict=True
    ):
        own = questions(row.example.document, text, entities, ("en",), retrieve)
        found = {question.span: (question.passage, question.hypothesis) for question in own if not question.absent}
        if row.claims:
            held = [pair for span, pair in found.items() if row.claims.get(span)]
            failed = [pair for span, pair in found.items() if row.claims.get(span) is False]
            labeled[len(asked)] = [ClaimGroup(held, []), *(ClaimGroup([], [pair]) for pair in failed)]
        asked.append(list(found.values()))
    pairs = pairs_of(rows)
    groups = [
        ClaimGroup([p for p in asked[true] if p not in asked[false]], [p for p in asked[false] if p not in asked[true]])
        for true, false in pairs
    ]
    for at in sorted(set(range(len(rows))) - {at for pair in pairs for at in pair}):
        groups += labeled.get(at) or [ClaimGroup(asked[at], []) if rows[at].faithful else ClaimGroup([], asked[at])]
    if empty := [row.example.origin for row, claims in zip(rows, asked, strict=True) if not claims]:
        log.warning(f"{len(empty)} summaries are empty, and teach nothing ({some(empty, 2)}).")
    return [group for group in groups if group.true or group.false]
