"""Scores the summaries of examples, whoever wrote them, by the built-in metrics and by rewards."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from eros.data.entity_cache import summary_entities, with_entities
from eros.data.examples import Example
from eros.data.tagger_fit import warn_if_tagger_unfit
from eros.evaluation.metrics import Scores, claim_scores, score_row
from eros.generation.summary import Summary, trace
from eros.terminal import each, in_batches, log
from eros_extraction.entity import Entity, Extractor
from eros_rewards.builtin import DensityGuard
from eros_rewards.checks.density import fitted_max_density
from eros_rewards.claims.scorer import is_unanswered
from eros_rewards.plugin import Reward
from eros_rewards.rouge import rouge
from eros_rewards.scores import score

_ROWS_PER_CALL = 32
_ROWS_MEASURED = 512


def given_summaries(examples: Sequence[Example], extractor: Extractor) -> list[Summary]:
    """Turn each example's prediction into a summary whose entities are traced to the document."""
    warn_if_tagger_unfit(examples, extractor)
    texts = [example.prediction or "" for example in examples]
    rows = list(zip(examples, texts, summary_entities(extractor, texts), strict=True))
    return [
        Summary(text, trace(text, entities, example.document))
        for example, text, entities in each(rows, "Matching entities")
    ]


def score_examples(
    examples: Sequence[Example],
    summaries: Sequence[Summary],
    extractor: Extractor,
    matching: str = "text",
    metrics: Sequence[Reward] = (),
) -> list[Scores]:
    """Return each summary's built-in scores, followed by its scores by the further `metrics`."""
    rows = with_entities(_with_nearest_reference(examples, summaries), extractor, tag_sources=matching == "sets")
    scores = []
    for (example, in_document, in_reference), summary in zip(each(rows, "Scoring"), summaries, strict=True):
        reference = None if example.summary is None else (example.summary, in_reference)
        row = score_row((str(summary), summary.entities), (example.document, in_document), reference, matching)
        scores.append(row if summary.claims is None else row | claim_scores(summary.claims))
    further = custom_scores(metrics, examples, summaries, extractor) if metrics else [{}] * len(scores)
    scores = [row | more for row, more in zip(scores, further, strict=True)]
    if count := sum(is_unanswered(summary.claims or ()) for summary in summaries):
        log.warning(f"{count} of {len(scores)} rows have an unanswered claim, and are left out of the claims' scores.")
    if count := sum(summary.unanswered for summary in summaries):
        log.warning(f"{count} of {len(scores)} rows got no summary, and are left out of the scores.")
    return [dict.fromkeys(row) if summary.unanswered else row for row, summary in zip(scores, summaries, strict=True)]


def reward_inputs(
    rows: Sequence[tuple[Example, list[Entity], list[Entity]]], summaries: Sequence[Summary]
) -> dict[str, Any]:
    """Build a reward's arguments from each example, its document's entities and its reference's entities."""
    examples = [example for example, _, _ in rows]
    columns = dict.fromkeys(column for example in examples for column in example.row)
    return {
        **{column: [example.row.get(column) for example in examples] for column in columns},
        "id": [example.id for example in examples],
        "prompts": [example.document for example in examples],
        "completions": list(map(str, summaries)),
        "references": [example.summary for example in examples],
        "source_entities": [in_document for _, in_document, _ in rows],
        "reference_entities": [in_reference for _, _, in_reference in rows],
        "completion_entities": [summary.entities for summary in summaries],
    }


def custom_scores(
    metrics: Sequence[Reward], examples: Sequence[Example], summaries: Sequence[Summary], extractor: Extractor
) -> list[Scores]:
    """Score each row by functions in the reward convention. The values are not weighted."""
    examples = _with_nearest_reference(examples, summaries)
    rows = with_entities(examples, extractor, any(m.accepts("source_entities") for m in metrics))
    scores = list[Scores]()
    for part in in_batches(range(len(rows)), _ROWS_PER_CALL, "Scoring"):
        inputs = reward_inputs([rows[at] for at in part], [summaries[at] for at in part])
        by_name = score(metrics, inputs, [examples[at].origin for at in part]).by_name
        scores += [dict(zip(by_name, values, strict=True)) for values in zip(*by_name.values(), strict=True)]
    return scores


def _with_nearest_reference(examples: Sequence[Example], summaries: Sequence[Summary]) -> list[Example]:
    """Give each example that has several references the one nearest to its summary by ROUGE-L."""
    return [
        replace(e, summary=max(e.references, key=partial(rouge, "rougeL", summary))) if e.references else e
        for e, summary in zip(examples, summaries, strict=True)
    ]


def fit_rewards(rewards: Sequence[Reward], examples: Iterable[Example]) -> None:
    """Fit the density limit to the references, or those that quote their source would count as pasted."""
    for guard in (reward.function for reward in rewards):
        if isinstance(guard, DensityGuard) and guard.max_density is None:
            first = islice(examples, _ROWS_MEASURED)
            guard.max_density = fitted_max_density((row.summary, row.document) for row in first if row.summary)
            log.info(f"Summaries with a density above {guard.max_density:g} count as pasted.")
