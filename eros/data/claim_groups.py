"""Makes a checker's examples: false partners for true summaries, and the passages and claims that it is asked about."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from eros.data.entity_cache import cached_entities, summary_entities
from eros.data.labeled_summaries import LabeledSummary, pairs_of
from eros.terminal import each, log, some
from eros_extraction.entity import Extractor
from eros_extraction.sentences import units
from eros_rewards.cheats import negated, renumbered, replaced, swapped, with_opposites
from eros_rewards.claims.entailment import EntailmentModel
from eros_rewards.claims.questions import questions, refers_back
from eros_rewards.claims.retrieval import Retrieve, by_words

_WORDS = range(6, 45)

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


def with_synthetic_errors(
    rows: Sequence[LabeledSummary], extractor: Extractor, count: int, seed: int
) -> list[LabeledSummary]:
    """Each true summary without a false partner gains up to `count`. A bare document gives as many of its sentences."""
    rng = random.Random(seed)
    paired = {true for true, _ in pairs_of(rows)}
    kept = [row for at, row in enumerate(rows) if row.faithful is False or at in paired]
    lone = [(row, count) for at, row in enumerate(rows) if row.faithful and at not in paired]
    for row in (row for row in rows if row.faithful is None):
        sentences = [row.example.document[slice(*span)] for span in units(row.example.document)]
        usable = [text for text in sentences if len(text.split()) in _WORDS and not refers_back(text)]
        for text in rng.sample(usable, min(count, len(usable))):
            lone.append((LabeledSummary(replace(row.example, prediction=text), True), 1))
    in_summaries = summary_entities(extractor, [row.example.prediction or "" for row, _ in lone])
    in_documents = cached_entities(extractor, [row.example.document * bool(count) for row, _ in lone])
    for number, ((row, wanted), own, others) in enumerate(zip(lone, in_summaries, in_documents, strict=True)):
        text = row.example.prediction or ""
        pair = f"synthetic {number}"
        edits = [
            swapped(text, own),
            replaced(text, own, others, rng),
            negated(text),
            renumbered(text, rng),
            with_opposites(text),
        ]
        kinds = [found for kind in edits if (found := [false for false in kind if false not in row.example.document])]
        kept.append(replace(row, pair=pair))
        for kind in rng.sample(kinds, min(wanted, len(kinds))):
            kept.append(LabeledSummary(replace(row.example, prediction=rng.choice(kind)), False, pair))
    return kept


def claim_groups(
    rows: Sequence[LabeledSummary], extractor: Extractor, retrieve: Retrieve = by_words
) -> list[ClaimGroup]:
    """Of a pair, only the claims in which the two differ are kept: the others say nothing of the error."""
    texts = [row.example.prediction or "" for row in rows]
    asked: list[list[Pair]] = []
    labeled: dict[int, list[ClaimGroup]] = {}
    tagged = summary_entities(extractor, texts)
    for row, text, entities in zip(each(rows, "Finding evidence"), texts, tagged, strict=True):
        [own] = questions([(row.example.document, text, entities)], ("en",), retrieve)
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


def collate_claims(model: EntailmentModel, groups: Sequence[ClaimGroup]) -> dict[str, Any]:
    """A passage too long for one input is represented by its first part."""
    inputs = [model.tokenize(*pair)[0] for group in groups for pair in group.true + group.false]
    sizes = [len(part) for group in groups for part in group]
    return {"inputs": model.collate(inputs), "sizes": sizes, "counts": torch.tensor(len(groups))}


def claim_tokens(model: EntailmentModel, group: ClaimGroup) -> int:
    return sum(len(model.tokenize(*pair)[0]["input_ids"]) for pair in group.true + group.false)
