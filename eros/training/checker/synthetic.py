"""False summaries for a checker to learn from, made by editing true ones."""

import random
from collections.abc import Sequence
from dataclasses import replace

from eros.data.entity_cache import cached_entities, summary_entities
from eros.data.labeled_summaries import LabeledSummary, pairs_of
from eros_extraction.entity import Extractor
from eros_extraction.sentences import units
from eros_rewards.claims.questions import refers_back
from eros_rewards.edits import negated, renumbered, replaced, swapped, with_opposites

_WORDS = range(6, 45)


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
