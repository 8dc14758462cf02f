"""What rewards give to references, to a model's summaries and to cheats, before any training is spent on them."""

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
class Tried:
    """One text, which is its example's prediction."""

    kind: str
    """`reference`, `prediction`, or that of a cheat."""
    group: int
    """The number of its document."""
    example: Example
    values: dict[str, float | None]
    total: float


def try_rewards(
    rewards: Sequence[Reward], groups: Sequence[Sequence[Example]], extractor: Extractor, honest_kind: str
) -> list[Tried]:
    """A group is a document's rows. Cheats are made of its first text of `honest_kind`, or else of the other kind."""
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
    totals = [sum(reward.weight * (row[reward.name] or 0.0) for reward in rewards) for row in scores]
    return [Tried(*text, row, total) for text, row, total in zip(texts, scores, totals, strict=True)]


def figures(tried: Sequence[Tried], name: str | None, honest_kind: str) -> dict[str, Any]:
    """Of the reward `name`, or with None of the weighted sum."""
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
