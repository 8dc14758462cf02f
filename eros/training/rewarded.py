"""What PPO and DPO share: they sample summaries, score them by rewards, and validate by the same."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from eros.data.batches import PAD, SourceBatch
from eros.data.examples import Examples
from eros.data.preparation import Prepared
from eros.data.prepared_dataset import PreparedDataset
from eros.data.tables import json_line
from eros.evaluation.metrics import Scores, mean
from eros.evaluation.row_scores import reward_inputs
from eros.generation.sampler import sample_rollouts
from eros.generation.summary import Completion, expand_copies
from eros.training.dry_run import TRIAL_SAMPLES, Forecast
from eros.training.summarizer import Model, Sample, SummarizerTrainer
from eros_rewards.credit import Credited
from eros_rewards.plugin import RewardSpec, load_rewards
from eros_rewards.scores import score


class RewardedTrainer(SummarizerTrainer):
    args: Any
    """With `rewards`, `entity_beta` and `temperature`."""

    def _load_with_rewards(
        self,
        model: Model | None,
        tokenizer: PreTrainedTokenizerBase | None,
        given: Sequence[RewardSpec] | RewardSpec | None,
        checks_best: bool,
    ) -> None:
        args = self.args
        args.rewards = args.rewards if given is None else given
        self._rewards = load_rewards(args.rewards, args.entity_beta, str(args.device))
        needing = ", ".join(reward.name for reward in self._rewards if reward.needs_references)
        self._load_start(
            model, tokenizer, needing and f"References are needed by {needing}; --rewards src_p needs none."
        )
        self._reward_names = ["reward", *(f"rewards/{reward.name}" for reward in self._rewards)]
        if checks_best:
            self._check_best_metric(self._reward_names)

    def _completions(self, rows: Sequence[Prepared], actions: Tensor) -> list[Completion]:
        """The summaries that sampled `actions` [R, T] spell, one for each of `rows`."""
        taken = [[action for action in row if action != PAD] for row in actions.tolist()]
        return expand_copies(self.model.vocabulary, self._extractor, rows, taken)

    def _score(self, completions: Sequence[Completion]) -> tuple[list[Sample], list[Scores]]:
        """The samples, with each reward and their weighted sum as columns; and what plugins gave to `log_metric`."""
        rows, samples = [completion.row for completion in completions], self._samples(completions)
        tagged = [(row.example, row.source_entities, row.reference_entities) for row in rows]
        inputs = reward_inputs(tagged, [sample.summary for sample in samples])
        inputs |= {"completion_ids": [sample.token_ids for sample in samples], "trainer_state": self.state}
        scores = score(self._rewards, inputs, [row.example.origin for row in rows])
        # Extras go through JSON, as samples.jsonl will hold them, since they may have to pass between processes.
        columns = json.loads(json_line(scores.extras))
        columns |= dict(zip(self._reward_names, [scores.total, *scores.by_name.values()], strict=True))
        for name, values in columns.items():
            for sample, value in zip(samples, values, strict=False):
                sample.columns[name] = float(value) if isinstance(value, Credited) else value
        for name, values in scores.by_name.items():
            for sample, done, value in zip(samples, completions, values, strict=True):
                if isinstance(value, Credited):
                    action_at = partial(self.model.vocabulary.action_at, done.actions, done.row.source.names)
                    sample.credit[name] = [(action_at(end - 1), part) for end, part in value.parts]
        return samples, scores.metrics

    def _sample_groups(self, documents: Sequence[Prepared], noise: Tensor) -> tuple[list[Completion], list[Sample]]:
        """Sample by `noise` [documents, group, T], and score. Each document's group is side by side."""
        sources, about = self._sources(documents, torch.arange(len(documents)).repeat_interleave(noise.shape[1]))
        with self._engine.autocast():
            actions, _, _ = sample_rollouts(
                self.model, sources, about, noise.flatten(0, 1), self.args.temperature, None
            )
        completions = self._completions([documents[at] for at in about.tolist()], actions)
        return completions, self._score(completions)[0]

    def _forecast(self, forecast: Forecast) -> Forecast:
        documents = self._train_rows[:TRIAL_SAMPLES]
        noise = self._noise(len(documents), 1, torch.Generator().manual_seed(self.args.seed))
        samples = self._sample_groups(documents, noise)[1]
        shown = [(sample.summary, {name: sample.columns[name] for name in self._reward_names}) for sample in samples]
        return replace(super()._forecast(forecast), samples=shown)

    def _noise(self, documents: int, group: int, rng: torch.Generator) -> Tensor:
        return torch.rand(documents, group, self.model.actions_within(self.model.max_target_length), generator=rng)

    def _sources(self, documents: Sequence[Prepared], wanted: Tensor) -> tuple[SourceBatch, Tensor]:
        """The `wanted` [R] documents, each once; and for each row, which of those it is about."""
        unique, about = wanted.unique(return_inverse=True)
        sources = SourceBatch.of([documents[at].source for at in unique.tolist()])
        return sources.to(self.model.device, non_blocking=True), about.to(self.model.device, non_blocking=True)

    def _prepare(self, examples: Examples) -> PreparedDataset:
        return self._prepare_rows(examples, keep_cells=True)

    def _validation_samples(self, completions: Sequence[Completion]) -> list[Sample]:
        """In batches no larger than those of training, which a reward with a model of its own is sized for."""
        size = self.args.per_device_train_batch_size
        return [
            sample for at in range(0, len(completions), size) for sample in self._score(completions[at : at + size])[0]
        ]

    def _stage_scores(self, rows: Sequence[Prepared], samples: Sequence[Sample]) -> Scores:
        return {name: mean(sample.columns[name] for sample in samples) for name in self._reward_names}
