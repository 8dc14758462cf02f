"""Stage two by preferences: make a pair for each document, once, and then train on them as on labeled rows."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainerCallback

from eros import distributed
from eros.data.alignment import align_target
from eros.data.batches import PAD, SourceBatch, padded
from eros.data.columns import Columns
from eros.data.examples import Examples, cell_texts
from eros.data.preparation import Truncation
from eros.data.tables import Table
from eros.terminal import in_batches, log
from eros.training.base import ComputeMetrics
from eros.training.dpo.config import DPOConfig
from eros.training.dpo.losses import dpo_loss
from eros.training.dpo.pairs import CANDIDATES, Pair, candidates_fingerprint, is_outdated, load_pairs, save_pairs
from eros.training.dry_run import Forecast
from eros.training.inputs import Rows
from eros.training.ppo.policy import switch_off_dropout, weights_fingerprint
from eros.training.records import stored_option
from eros.training.rewarded import RewardedTrainer
from eros.training.summarizer import SHOWN, Model
from eros.training.supervised import SupervisedTrainer
from eros.training.trainer import derived_seed
from eros_extraction.errors import ErosError
from eros_rewards.plugin import RewardSpec

_TRIAL_DOCUMENTS = 8


class DPOTrainer(SupervisedTrainer, RewardedTrainer):
    """Trains by DPO over tokens and copies, and leaves the model in `args.output_dir`.

    A table with `chosen` and `rejected` columns gives the pairs. Otherwise each document's pair is the best and the
    worst of its samples, by `reward_funcs`. The arguments are as in `PPOTrainer`. Raises ErosError for bad input.
    """

    args: DPOConfig
    _stage, _shown = "DPO", ("loss", "rewards/accuracies", "rewards/margins", "eval_reward", *SHOWN)
    _for_chat = "eros.training.chat.dpo:ChatDPO"
    _pairing_seconds = 0.0

    def __init__(
        self,
        model: Model | None = None,
        reward_funcs: Sequence[RewardSpec] | RewardSpec | None = None,
        args: DPOConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        *,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: LoraConfig | None = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        compute_metrics: ComputeMetrics | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **unknown: Any,
    ) -> None:
        self._read_inputs(args or DPOConfig(), model, (train_dataset, eval_dataset), unknown)
        self._pair_columns = _pair_columns(self.args, self._train_table)
        self._load_with_rewards(model, processing_class, reward_funcs, checks_best=compute_metrics is None)
        self._choose_trained_weights(peft_config)
        switch_off_dropout(self.model)
        arguments: dict[str, Any] = self._datasets() | {"compute_metrics": compute_metrics, "optimizers": optimizers}
        self._pairs = list[Pair]()
        self._place_model(self.model, self.model.backbone.pretrained)
        self._origin = {"model_name_or_path": weights_fingerprint(self.model), "train_file": self._fingerprints[0]}
        self._origin[CANDIDATES] = candidates_fingerprint(self._train_rows)
        super().__init__(callbacks, optimizer_cls_and_kwargs, data_collator=self._collate, **arguments)

    def _restore(self, checkpoint: Path | None) -> None:
        if checkpoint:
            self._pairs = self._stored_pairs(checkpoint)
        elif not self._pairs:
            self._pairs = self._trial_pairs() if self.args.dry_run else self._make_pairs(len(self._train_rows))
        self.train_dataset = self._pairs
        super()._restore(checkpoint)

    @torch.no_grad()
    def _stored_pairs(self, checkpoint: Path) -> list[Pair]:
        """Those of an earlier format are brought up to date, while the model is still its own reference."""
        args, others = self.args, {name: value for name, value in self._origin.items() if name != CANDIDATES}
        pairs = load_pairs(checkpoint, others)
        if not is_outdated(checkpoint):
            return load_pairs(checkpoint, self._origin)
        try:
            load_pairs(checkpoint, self._origin)
        except ErosError:
            if any(
                stored_option(checkpoint, name) != getattr(args, name) for name in ("extractor", "max_source_length")
            ):
                raise
            log.warning(f"{checkpoint}: the extractor now finds other entities, so the pairs are made anew.")
            return self._make_pairs(len(self._train_rows))
        if not self.model.spells_copies:
            return pairs
        batches = in_batches(pairs, args.per_device_train_batch_size, "Scoring pairs")
        return [pair for batch in batches for pair in self._with_references(batch)]

    def _trial_pairs(self) -> list[Pair]:
        """Those of the first documents, repeated to the number that all would give."""
        count, began = min(len(self._train_rows), _TRIAL_DOCUMENTS * distributed.world_size()), time.monotonic()
        pairs, scale = self._make_pairs(count), len(self._train_rows) / count
        self._pairing_seconds = scale * (time.monotonic() - began)
        return list(islice(cycle(pairs), round(scale * len(pairs))))

    def _forecast(self, forecast: Forecast) -> Forecast:
        return replace(super()._forecast(forecast), other_seconds=self._pairing_seconds)

    @torch.no_grad()
    def _make_pairs(self, count: int) -> list[Pair]:
        """Of the first `count` documents, a share on each rank. The model is still its own reference."""
        args, own = self.args, list[Pair]()
        cuts = Truncation(f"given summaries are cut at max_target_length {args.max_target_length}")
        with distributed.synchronized_errors():
            for rows in in_batches(distributed.shard(count), args.per_device_train_batch_size, "Making pairs"):
                found = self._given_pairs(rows, cuts) if self._pair_columns else self._sampled_pairs(rows)
                if new := [pair for pair in found if pair.chosen != pair.rejected]:
                    own += self._with_references(new)
        cuts.report()
        pairs = list(chain(*distributed.gather_object(own)))
        why = "their two summaries are the same" if self._pair_columns else "their samples all score alike"
        if not pairs:
            mend = "Check the two columns." if self._pair_columns else "Raise temperature, or change the rewards."
            raise ErosError(f"none of the {count} documents gives a pair: {why}. {mend}")
        if len(pairs) < count:
            log.warning(f"{count - len(pairs)} of {count} documents give no pair: {why}.")
        return pairs

    def _with_references(self, pairs: Sequence[Pair]) -> list[Pair]:
        with self._engine.autocast():
            references = self._log_probs(self.model.eval(), self._collate(pairs)).T.tolist()
        return [replace(pair, reference=logps) for pair, logps in zip(pairs, references, strict=True)]

    def _sampled_pairs(self, rows: Sequence[int]) -> Iterator[Pair]:
        args, group, documents = self.args, self.args.num_generations, [self._train_rows[at] for at in rows]
        seeds = (derived_seed(args.seed, at) for at in rows)
        noise = torch.cat([self._noise(1, group, torch.Generator().manual_seed(seed)) for seed in seeds])
        completions, samples = self._sample_groups(documents, noise)
        scores = [sample.columns["reward"] - args.missing_eos_penalty * sample.summary.truncated for sample in samples]
        for number, row in enumerate(rows):
            # With equal scores both are the group's first sample, which is no pair.
            best, worst = (
                pick(range(number * group, (number + 1) * group), key=scores.__getitem__) for pick in (max, min)
            )
            yield Pair(row, completions[best].actions, completions[worst].actions, [])

    def _given_pairs(self, rows: Sequence[int], cuts: Truncation) -> Iterator[Pair]:
        model = self.model
        for at in rows:
            row, actions = self._train_rows[at], []
            for column in self._pair_columns:
                text = "".join(cell_texts(row.example.row[column], row.example.origin, column)).strip()
                target = align_target(
                    model.vocabulary, text, [], row.source, model.actions_within(model.max_target_length)
                )
                cuts.count(row.example.origin, target.tokens_cut, 0)
                actions.append(list(map(int, target.actions)))
            yield Pair(at, actions[0], actions[1], [])

    def _collate(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        return {
            "sources": SourceBatch.of([self._train_rows[pair.row].source for pair in pairs]),
            "actions": padded([pair.chosen for pair in pairs] + [pair.rejected for pair in pairs]),
            "reference": torch.tensor([pair.reference for pair in pairs]).T,
        }

    def _log_probs(self, model: nn.Module, inputs: dict[str, Any]) -> Tensor:
        """[2, B]. A pair's two summaries share one pass of the encoder."""
        actions, device = inputs["actions"], self.args.device
        about = torch.arange(len(actions) // 2, device=device).repeat(2)
        return model(inputs["sources"].to(device), actions.to(device), 1.0, about)[0].sum(1).view(2, -1)

    def _counts(self, batches: Sequence[dict[str, Any]]) -> Tensor:
        chosen = [row for batch in batches for row in batch["actions"].chunk(2)[0]]
        return torch.tensor([len(chosen), sum(int((row != PAD).sum()) for row in chosen)])

    def _loss(self, model: nn.Module, inputs: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        args, log_probs = self.args, self._log_probs(model, inputs)
        counts = (self._counts([inputs]) if counts is None else counts).to(args.device)
        reference, lengths = inputs["reference"].to(args.device), (inputs["actions"] != PAD).sum(1).view(2, -1)
        loss = dpo_loss(
            args.loss_type, args.loss_weights, log_probs, reference, lengths.to(args.device), args.beta, counts
        )
        chosen, rejected = args.beta * (log_probs - reference)
        terms = {"logps/chosen": log_probs[0], "logps/rejected": log_probs[1]}
        terms |= {"rewards/chosen": chosen, "rewards/rejected": rejected, "rewards/margins": chosen - rejected}
        terms["rewards/accuracies"] = (chosen > rejected).float()
        return loss, {name: term.sum() / counts[0] for name, term in terms.items()}

    def _examples(self, table: Table, why_references: str) -> Examples:
        if table is not self._train_table or not self._pair_columns:
            return super()._examples(table, why_references)
        columns = replace(self.args.columns, summary=self._pair_columns[0], prediction=self._pair_columns[1])
        return Examples(table, columns, ["summary", "prediction"], skip_blank_rows=self.args.skip_blank_rows)

    def _save_stage_state(self, folder: Path) -> None:
        save_pairs(folder, self._pairs, self._origin)


def _pair_columns(args: DPOConfig, table: Table) -> list[str]:
    """The columns of the chosen and the rejected summaries, or none if the pairs are to be sampled."""
    wanted = {"chosen": args.chosen_column, "rejected": args.rejected_column}
    found = {role: Columns(summary=name or role).match("summary", table.header) for role, name in wanted.items()}
    if not any([*wanted.values(), *found.values()]):
        return []
    if lacking := next((role for role, name in found.items() if name is None), None):
        raise ErosError(
            f"{table.source}: it has no column {wanted[lacking] or lacking!r}, which a pair needs. "
            f"Name one of {', '.join(table.header)} with --{lacking}_column."
        )
    return list(map(str, found.values()))
