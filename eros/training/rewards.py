"""The task of stage two: to sample summaries, score them by rewards, and validate by the same."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor
from transformers import PreTrainedTokenizerBase, TrainerState

from eros.data.alignment import align_source
from eros.data.batches import PAD, SourceBatch, moved
from eros.data.examples import Examples
from eros.data.preparation import Prepared, Truncation
from eros.data.prepared_dataset import PreparedDataset, prepare_dataset
from eros.data.tables import Table, json_line
from eros.evaluation.fitted_rewards import fit_rewards
from eros.evaluation.metrics import Scores, mean
from eros.evaluation.row_scores import reward_inputs
from eros.generation.sampler import sample_rollouts
from eros.generation.summary import Completion, expand_copies
from eros.model.spancopy import SpanCopyModel
from eros.training.dry_run import TRIAL_SAMPLES, Forecast
from eros.training.language import leave_out_english
from eros.training.precision import autocast
from eros.training.start import Model
from eros.training.summarizer import Sample, SummarizerTask, examples_of
from eros_rewards.credit import Credited
from eros_rewards.defaults import REFERENCE_FREE_REWARDS
from eros_rewards.plugin import RewardSpec, load_rewards
from eros_rewards.scores import score

MOST_PREPARED_AHEAD = 512
"""PPO seldom gets through a larger table, and should not wait for it."""


class RewardTask(SummarizerTask):
    def __init__(
        self,
        args: Any,
        model: Model | None,
        train: Table | Examples,
        eval_table: Table | None,
        tokenizer: PreTrainedTokenizerBase | None,
        peft_config: LoraConfig | None,
        rewards: Sequence[RewardSpec] | RewardSpec | None,
        on_demand: bool,
    ) -> None:
        """With `on_demand`, a large table's rows are prepared as they are taken."""
        if rewards is not None:
            args.give("rewards", rewards)
        leave_out_english(args, train._table if isinstance(train, Examples) else train)
        self.rewards = load_rewards(args.rewards, args.entity_beta, str(args.device))
        needing = ", ".join(reward.name for reward in self.rewards if reward.needs_references)
        instead = " ".join(REFERENCE_FREE_REWARDS)
        why_references = needing and f"References are needed by {needing}. Without any, try --rewards {instead}."
        examples = train if isinstance(train, Examples) else examples_of(args, train, why_references)
        fit_rewards(self.rewards, examples)
        self.seconds_before_training = 0.0
        """For a dry run's forecast."""
        self.is_lazy = on_demand and len(examples) > MOST_PREPARED_AHEAD
        super().__init__(args, model, examples, eval_table, tokenizer, peft_config, why_references)
        self._kept_weights = _trained_weights(self.model) if self._in_memory and self.eval_dataset else None

    @property
    def reward_names(self) -> list[str]:
        return [f"rewards/{reward.name}" for reward in self.rewards]

    def follow_options(self, changed: Collection[str]) -> None:
        if "rewards" in changed:
            self.rewards = load_rewards(self.args.rewards, self.args.entity_beta, str(self.args.device))
            fit_rewards(self.rewards, self.train_examples)

    def starting_weights(self) -> dict[str, Tensor]:
        """The trained ones, as they were at first. A model that has a name is loaded again, and takes no memory."""
        return self._kept_weights or _trained_weights(self.new_model(None))

    def noise(self, documents: int, group: int, rng: torch.Generator) -> Tensor:
        """What `sample_rollouts` draws by: [documents, group, T]."""
        return torch.rand(documents, group, self.model.actions_within(self.model.max_target_length), generator=rng)

    def completions(self, rows: Sequence[Prepared], actions: Tensor) -> list[Completion]:
        """The summaries that sampled `actions` [R, T] spell, one for each of `rows`."""
        taken = [[action for action in row if action != PAD] for row in actions.tolist()]
        return expand_copies(self.model.vocabulary, self.extractor, rows, taken)

    def score(self, completions: Sequence[Completion], state: TrainerState) -> tuple[list[Sample], list[Scores]]:
        """The samples, with each reward and their weighted sum as columns; and what plugins gave to `log_metric`."""
        vocabulary = self.model.vocabulary
        rows = [completion.row for completion in completions]
        samples = [Sample.of(completion, vocabulary) for completion in completions]
        tagged = [(row.example, row.source_entities, row.reference_entities) for row in rows]
        inputs = reward_inputs(tagged, [sample.summary for sample in samples])
        inputs |= {"completion_ids": [sample.token_ids for sample in samples], "trainer_state": state}
        scores = score(self.rewards, inputs, [row.example.origin for row in rows])
        # Extras go through JSON, as samples.jsonl will hold them, since they may have to pass between processes.
        columns = json.loads(json_line(scores.extras)) | {"reward": scores.total}
        columns |= dict(zip(self.reward_names, scores.by_name.values(), strict=True))
        for name, values in columns.items():
            for sample, value in zip(samples, values, strict=False):
                sample.columns[name] = float(value) if isinstance(value, Credited) else value
        for name, values in scores.by_name.items():
            for sample, done, value in zip(samples, completions, values, strict=True):
                if isinstance(value, Credited):
                    action_at = partial(vocabulary.action_at, done.actions, done.row.source.names)
                    sample.credit[name] = [(action_at(end - 1), part) for end, part in value.parts]
        return samples, scores.metrics

    def sample_groups(self, model: SpanCopyModel, documents: Sequence[Prepared], noise: Tensor) -> list[Completion]:
        """Sample by `noise` [documents, group, T]. Each document's group is side by side."""
        wanted = torch.arange(len(documents)).repeat_interleave(noise.shape[1])
        sources, about = sources_of(documents, wanted, model.device)
        with autocast(self.args):
            actions, _, _ = sample_rollouts(model, sources, about, noise.flatten(0, 1), self.args.temperature, None)
        return self.completions([documents[at] for at in wanted], actions)

    def trial_samples(self, model: SpanCopyModel, state: TrainerState, count: int) -> list[Sample]:
        """One for each of the first `count` documents."""
        documents = self.train_dataset[:count]
        noise = self.noise(len(documents), 1, torch.Generator().manual_seed(self.args.seed))
        return self.score(self.sample_groups(model, documents, noise), state)[0]

    def forecast(self, trainer: Any, model: SpanCopyModel, forecast: Forecast) -> Forecast:
        samples = self.trial_samples(model, trainer.state, TRIAL_SAMPLES)
        shown = [(s.summary, {name: s.columns[name] for name in self._stage_metric_names}) for s in samples]
        forecast = replace(forecast, samples=shown, other_seconds=self.seconds_before_training)
        if not self.is_lazy:
            return super().forecast(trainer, model, forecast)
        sources = (align_source(model.vocabulary, e.document, [], model.reading) for e in self.train_examples)
        cut = {f"max_source_length {self.args.max_source_length}": sum(source.tokens_cut > 0 for source in sources)}
        return replace(forecast, rows=len(self.train_dataset), cut=cut)

    @property
    def _stage_metric_names(self) -> Sequence[str]:
        return ["reward", *self.reward_names]

    def _prepare(self, examples: Examples) -> PreparedDataset:
        lazy = self.is_lazy and examples is self.train_examples
        rows = prepare_dataset(examples, self._preparation(), keep_cells=True, lazy=lazy, workers=self.workers)
        if not lazy:
            rows.truncation("source", Truncation.of_documents(self.model.reading)).report()
        return rows

    def _scored(self, trainer: Any, completions: Sequence[Completion]) -> list[Sample]:
        """In batches no larger than those of training, which a reward with a model of its own is sized for."""
        size = self.args.per_device_train_batch_size
        batches = (completions[at : at + size] for at in range(0, len(completions), size))
        return [sample for batch in batches for sample in self.score(batch, trainer.state)[0]]

    def _stage_scores(
        self, trainer: Any, model: SpanCopyModel, rows: Sequence[Prepared], samples: Sequence[Sample]
    ) -> Scores:
        return {name: mean(sample.columns[name] for sample in samples) for name in self._stage_metric_names}


def _trained_weights(model: SpanCopyModel) -> dict[str, Tensor]:
    trained = ((name, weights) for name, weights in model.named_parameters() if weights.requires_grad)
    return {name: weights.detach().to("cpu", copy=True) for name, weights in trained}


def sources_of(documents: Sequence[Prepared], wanted: Tensor, device: torch.device) -> tuple[SourceBatch, Tensor]:
    """The `wanted` [R] documents, each once; and for each row, which of those it is about."""
    unique, about = wanted.unique(return_inverse=True)
    sources = SourceBatch.of([documents[at].source for at in unique.tolist()])
    return sources.to(device), moved(about, device)
