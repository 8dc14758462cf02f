"""Hands summaries to the rewards, with the arguments that TRL's GRPO passes and our entities."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers import TrainerState

from eros.data.tables import json_line
from eros.data.vocabulary import Vocabulary
from eros.generation.writing import Completion
from eros.rewards.plugin import Reward
from eros.rewards.scoring import score


@dataclass(frozen=True)
class Judged:
    totals: list[float]
    """The weighted sum for each summary."""
    logged: dict[str, list[float | None]]
    """What is averaged for the log: each `rewards/NAME`, unweighted, and what the plugins gave to `log_metric`."""
    columns: dict[str, Sequence[Any]]
    """The sum and the rewards of each summary, and what they gave to `log_extra`."""


def judge(
    rewards: Sequence[Reward], written: Sequence[Completion], vocabulary: Vocabulary, state: TrainerState
) -> Judged:
    metrics: dict[str, list[float | None]] = defaultdict(list)
    extras: dict[str, list[Any]] = defaultdict(list)
    examples = [item.row.example for item in written]
    inputs = {
        **{column: [example.row.get(column) for example in examples] for column in examples[0].row},
        "id": [example.id for example in examples],
        "prompts": [example.document for example in examples],
        "completions": [str(item.summary) for item in written],
        "completion_ids": [vocabulary.expand(item.actions, item.row.source.names) for item in written],
        "references": [example.summary for example in examples],
        "source_entities": [item.row.source_entities for item in written],
        "reference_entities": [item.row.reference_entities for item in written],
        "completion_entities": [item.summary.entities for item in written],
        "trainer_state": state,
        "log_metric": lambda name, value: metrics[name].append(float(value)),
        "log_extra": lambda column, values: extras[column].extend(values),
    }
    scores = score(rewards, inputs, [example.origin for example in examples])
    by_name = {f"rewards/{name}": values for name, values in scores.by_name.items()}
    # As samples.jsonl will hold them, since they may have to pass between processes.
    extras = json.loads(json_line(extras))
    return Judged(scores.total, {**metrics, **by_name}, {**extras, "reward": scores.total, **by_name})
