"""What every kind of stage two shares: its set-up, and summaries that are sampled and scored by rewards."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from transformers import TrainerState

from eros.data.batches import PAD
from eros.data.examples import Examples
from eros.data.preparation import Prepared
from eros.data.prepared_dataset import Preparation
from eros.data.tables import Table, json_line
from eros.data.vocabulary import Vocabulary
from eros.evaluation.metrics import Scores
from eros.evaluation.row_scores import fit_rewards, reward_inputs
from eros.generation.sampler import sample_rollouts, sampling_noise, sources_of
from eros.generation.summary import Completion, Summary, expand_copies
from eros.model.spancopy import SpanCopyModel
from eros.training.setup import (
    Inputs,
    Setup,
    choose_trained_weights,
    examples_of,
    load_summarizer,
    lora_config,
    prepare_rows,
)
from eros_rewards.credit import Credited
from eros_rewards.defaults import REFERENCE_FREE_REWARDS
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score

MOST_PREPARED_AHEAD = 512
"""PPO seldom gets through a larger table, so it prepares only the rows that a step takes."""


@dataclass(frozen=True)
class Sample:
    """Holds a summary without its document's tokens and entities, and so is small enough to send between ranks."""

    id: str | int
    summary: Summary
    token_ids: list[int]
    reference: str | None
    document: str
    columns: dict[str, Any] = field(default_factory=dict)
    credit: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """For each reward that assigns credit, the actions that earned parts of the reward."""

    @classmethod
    def of(cls, done: Completion, vocabulary: Vocabulary) -> Self:
        ids = vocabulary.expand(done.actions, done.row.source.names)
        return cls(done.row.example.id, done.summary, ids, done.row.example.summary, done.row.example.document)

    def line(self, state: TrainerState, split: str, **more: Any) -> dict[str, Any]:
        """Return the sample's line of `samples.jsonl`."""
        line = {"step": state.global_step, "split": split, "id": self.id, **self.summary.to_dict()}
        return line | {"reference": self.reference, **self.columns, **more, "document": self.document}


def load_stage_two(args: Any, inputs: Inputs, train: Table | Examples, validation: Table | None) -> Setup:
    rewards = load_rewards(args.rewards, args.entity_beta, str(args.device))
    needing = ", ".join(reward.name for reward in rewards if reward.needs_references)
    instead = " ".join(REFERENCE_FREE_REWARDS)
    why_references = needing and f"References are needed by {needing}. Without any, try --rewards {instead}."
    examples = train if isinstance(train, Examples) else examples_of(args, train, why_references)
    fit_rewards(rewards, examples)
    setup = replace(load_summarizer(args, inputs, examples, validation, why_references), rewards=rewards)
    return replace(setup, metric_names=[*reward_columns(setup), *setup.metric_names])


def set_up_stage_two(setup: Setup, inputs: Inputs, on_demand: bool) -> Setup:
    """With `on_demand`, a large table's rows are prepared as they are taken."""
    choose_trained_weights(setup, inputs.peft_config or lora_config(setup.args))
    preparation = Preparation(setup.extractor, setup.model.vocabulary, setup.model.reading)
    is_lazy = on_demand and len(setup.examples) > MOST_PREPARED_AHEAD
    train = prepare_rows(setup, setup.examples, preparation, is_lazy)
    validation = setup.validation and prepare_rows(setup, setup.validation, preparation)
    return replace(setup, train=train, validation=validation, preparation=preparation, is_lazy=is_lazy)


def reward_columns(setup: Setup) -> list[str]:
    """Return the names of a sample's weighted sum, and of each of its rewards."""
    return ["reward", *(f"rewards/{reward.name}" for reward in setup.rewards)]


def completions_of(setup: Setup, rows: Sequence[Prepared], actions: Tensor) -> list[Completion]:
    """Return the summaries that the sampled `actions` [R, T] spell, one for each of `rows`."""
    taken = [[action for action in row if action != PAD] for row in actions.tolist()]
    return expand_copies(setup.model.vocabulary, setup.extractor, rows, taken)


def sample_groups(setup: Setup, model: SpanCopyModel, documents: Sequence[Prepared], noise: Tensor) -> list[Completion]:
    """Sample by `noise` [documents, group, T]. Each document's group is side by side."""
    wanted = torch.arange(len(documents)).repeat_interleave(noise.shape[1])
    sources, about = sources_of(documents, wanted, model.device)
    with setup.args.autocast():
        actions, _, _ = sample_rollouts(model, sources, about, noise.flatten(0, 1), setup.args.temperature, None)
    return completions_of(setup, [documents[at] for at in wanted], actions)


def score_completions(
    setup: Setup, completions: Sequence[Completion], state: TrainerState
) -> tuple[list[Sample], list[Scores]]:
    """Return the samples, with the rewards as columns, and what plugins gave to `log_metric`."""
    vocabulary = setup.model.vocabulary
    rows = [completion.row for completion in completions]
    samples = [Sample.of(completion, vocabulary) for completion in completions]
    tagged = [(row.example, row.source_entities, row.reference_entities) for row in rows]
    inputs = reward_inputs(tagged, [sample.summary for sample in samples])
    inputs |= {"completion_ids": [sample.token_ids for sample in samples], "trainer_state": state}
    scores = score(setup.rewards, inputs, [row.example.origin for row in rows])
    # Extras go through JSON, as samples.jsonl will hold them, since they may have to pass between processes.
    columns = json.loads(json_line(scores.extras))
    columns |= dict(zip(reward_columns(setup), [scores.total, *scores.by_name.values()], strict=True))
    for name, values in columns.items():
        for sample, value in zip(samples, values, strict=False):
            sample.columns[name] = float(value) if isinstance(value, Credited) else value
    for name, values in scores.by_name.items():
        for sample, done, value in zip(samples, completions, values, strict=True):
            if isinstance(value, Credited):
                action_at = partial(vocabulary.action_at, done.actions, done.row.source.names)
                sample.credit[name] = [(action_at(end - 1), part) for end, part in value.parts]
    return samples, scores.metrics


def trial_samples(setup: Setup, model: SpanCopyModel, state: TrainerState, count: int) -> list[Sample]:
    """Sample and score one summary for each of the first `count` documents."""
    documents = setup.train[:count]
    noise = sampling_noise(model, len(documents), 1, torch.Generator().manual_seed(setup.args.seed))
    return score_completions(setup, sample_groups(setup, model, documents, noise), state)[0]
