"""Tries rewards on references, on a model's summaries and on cheats, before any training is spent on them."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import pstdev
from typing import Any

from eros.data.entity_cache import cached_entities, summary_entities
from eros.data.examples import Example
from eros.evaluation.metrics import mean
from eros.evaluation.row_scores import custom_scores, given_summaries
from eros_extraction.entity import Extractor
from eros_rewards.cheats import KINDS, cheats
from eros_rewards.plugin import Reward

REFERENCE = "reference"
PREDICTION = "prediction"
_ROUNDING = 1e-9


@dataclass(frozen=True)
class ScoredText:
    """Holds the rewards of one text, which is the prediction of `example`."""

    kind: str
    """The kind is `reference`, `prediction`, or the kind of a cheat."""
    group: int
    """The index of the text's document."""
    example: Example
    values: dict[str, float | None]
    total: float | None
    """The total is None if the checker left one of the claims unanswered."""


def try_rewards(
    rewards: Sequence[Reward], groups: Sequence[Sequence[Example]], extractor: Extractor, honest_kind: str
) -> list[ScoredText]:
    """Score each group of rows about one document, with cheats made from the group's first text of `honest_kind`."""
    rng = random.Random(0)
    texts = list[tuple[str, int, Example]]()
    for number, group in enumerate(groups):
        first = group[0]
        texts += [(PREDICTION, number, row) for row in group if row.prediction is not None]
        honest = (honest_kind == PREDICTION and first.prediction) or first.summary or first.prediction or ""
        [own] = summary_entities(extractor, [honest])
        [in_source] = cached_entities(extractor, [first.document])
        made = cheats(honest, own, first.document, in_source, rng)
        if first.summary:
            made[REFERENCE] = first.summary
        texts += [(kind, number, replace(first, prediction=text)) for kind, text in made.items()]
    examples = [example for _, _, example in texts]
    scores = custom_scores(rewards, examples, given_summaries(examples, extractor), extractor)
    return [ScoredText(*text, row, _total(rewards, row)) for text, row in zip(texts, scores, strict=True)]


def _total(rewards: Sequence[Reward], values: dict[str, float | None]) -> float | None:
    if any(reward.checks_claims and values[reward.name] is None for reward in rewards):
        return None
    return sum(reward.weight * (values[reward.name] or 0.0) for reward in rewards)


def reward_statistics(tried: Sequence[ScoredText], name: str | None, honest_kind: str) -> dict[str, Any]:
    """Return the means, the spread and each cheat's success rate for the reward `name`, or for the sum if None."""
    values = defaultdict[str, dict[int, list[float]]](lambda: defaultdict(list))
    for text in tried:
        if (value := text.total if name is None else text.values[name]) is not None:
            values[text.kind][text.group].append(value)
    honest = values[PREDICTION] | values[REFERENCE] | values[honest_kind]

    def share(kind: str) -> float | None:
        return mean(own[0] >= honest[at][0] - _ROUNDING for at, own in values[kind].items() if at in honest)

    return {
        **{kind: mean(value for own in values[kind].values() for value in own) for kind in (REFERENCE, PREDICTION)},
        "spread": mean(pstdev(own) for own in values[PREDICTION].values() if len(own) > 1),
        "cheats": {kind: found for kind in KINDS if (found := share(kind)) is not None},
    }
