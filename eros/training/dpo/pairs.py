"""Makes the pairs that DPO trains on, for either family."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainerState

from eros import distributed
from eros.data.alignment import align_target
from eros.data.batches import PAD, SourceBatch, Tensors, padded
from eros.data.columns import Columns
from eros.data.conversations import flatten_pairs
from eros.data.examples import Examples, cell_texts
from eros.data.preparation import Truncation
from eros.data.run_options import run_options
from eros.data.tables import Table
from eros.model.spancopy import SpanCopyModel
from eros.terminal import in_batches, log
from eros.training.callbacks import derived_seed
from eros.training.dpo import storage
from eros.training.dpo.config import DPOConfig
from eros.training.dpo.storage import CANDIDATES, Pair
from eros.training.micro_batches import summary_tokens
from eros.training.precision import autocast
from eros.training.rewards import RewardTask
from eros.training.start import Model, weights_fingerprint
from eros.training.summarizer import SHOWN as SHOWN_OF_SUMMARIES
from eros_extraction.errors import ErosError

SHOWN = ("loss", "rewards/accuracies", "rewards/margins", "eval_reward", *SHOWN_OF_SUMMARIES)
_TRIAL_DOCUMENTS = 8


@dataclass(frozen=True)
class PairBatch(Tensors):
    sources: SourceBatch
    actions: Tensor
    """[2·B, T]: the chosen summaries, then the rejected."""
    reference: Tensor
    """[2, B]"""

    def log_probs(self, model: nn.Module) -> Tensor:
        """[2, B]. A pair's two summaries share one pass of the encoder."""
        about = torch.arange(len(self.actions) // 2, device=self.actions.device).repeat(2)
        return model(self.sources, self.actions, 1.0, about)[0].sum(1).view(2, -1)


class Pairs:
    """They are made, or read from a checkpoint, while the model is still its own reference."""

    def __init__(
        self,
        args: DPOConfig,
        model: Model | None,
        train_table: Table,
        eval_table: Table | None,
        tokenizer: PreTrainedTokenizerBase | None,
        peft_config: LoraConfig | None,
        rewards: Any,
    ) -> None:
        self.args = args
        self.columns = _pair_columns(args, train_table)
        train: Table | Examples = train_table
        if self.columns:
            train_table = flatten_pairs(train_table, args.columns, *self.columns)
            eval_table = eval_table and flatten_pairs(eval_table, args.columns, *self.columns)
            roles = replace(args.columns, summary=self.columns[0], prediction=self.columns[1])
            train = Examples(train_table, roles, ["summary", "prediction"], skip_blank_rows=args.skip_blank_rows)
        self.task = RewardTask(args, model, train, eval_table, tokenizer, peft_config, rewards, on_demand=False)
        self.documents = self.task.train_dataset
        self.origin = {
            "model_name_or_path": weights_fingerprint(self.task.model),
            "train_file": self.task.fingerprints[0],
            CANDIDATES: storage.candidates_fingerprint(self.documents),
        }
        self.pairs: list[Pair] = []

    @torch.no_grad()
    def for_run(self, trainer: Any, checkpoint: Path | None) -> list[Pair]:
        with trainer.whole.gathered() as model:
            if checkpoint:
                self.pairs = self._stored(model, trainer.state, checkpoint)
            elif self.args.dry_run:
                return self._for_dry_run(model, trainer.state)
            elif not self.pairs:
                self.pairs = self._make(model, trainer.state, len(self.documents))
        return self.pairs

    def save(self, folder: Path) -> None:
        storage.save_pairs(folder, self.pairs, self.origin)

    def collate(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        """`counts` are what the losses are averaged over: the pairs, and their chosen summaries' actions."""
        batch = PairBatch(
            SourceBatch.of([self.documents[pair.row].source for pair in pairs]),
            padded([pair.chosen for pair in pairs] + [pair.rejected for pair in pairs]),
            torch.tensor([pair.reference for pair in pairs]).T,
        )
        return {"pairs": batch, "counts": torch.tensor([len(pairs), (batch.actions[: len(pairs)] != PAD).sum()])}

    def tokens(self, pair: Pair) -> int:
        source = self.documents[pair.row].source
        return summary_tokens(self.args, len(source.ids), len(pair.chosen) + len(pair.rejected))

    def _stored(self, model: SpanCopyModel, state: TrainerState, checkpoint: Path) -> list[Pair]:
        """Those of an earlier format are brought up to date."""
        pairs = storage.load_pairs(checkpoint, {name: v for name, v in self.origin.items() if name != CANDIDATES})
        if not storage.is_outdated(checkpoint):
            return storage.load_pairs(checkpoint, self.origin)
        try:
            storage.load_pairs(checkpoint, self.origin)
        except ErosError:
            stored = run_options(checkpoint)
            if any(stored.get(name) != getattr(self.args, name) for name in CANDIDATES.split(" or ")):
                raise
            log.warning(f"{checkpoint}: the extractor now finds other entities, so the pairs are made anew.")
            return self._make(model, state, len(self.documents))
        if not model.spells_copies:
            return pairs
        batches = in_batches(pairs, self.args.per_device_train_batch_size, "Scoring pairs")
        return [pair for batch in batches for pair in self._with_references(model, batch)]

    def _for_dry_run(self, model: SpanCopyModel, state: TrainerState) -> list[Pair]:
        """Those of the first documents, repeated to the number that all would give."""
        count = min(len(self.documents), _TRIAL_DOCUMENTS * distributed.world_size())
        scale = len(self.documents) / count
        began = time.monotonic()
        pairs = self._make(model, state, count)
        self.task.seconds_before_training = scale * (time.monotonic() - began)
        return list(islice(cycle(pairs), round(scale * len(pairs))))

    def _make(self, model: SpanCopyModel, state: TrainerState, count: int) -> list[Pair]:
        """Of the first `count` documents, a share on each rank."""
        own = list[Pair]()
        cuts = Truncation("given summaries are cut at max_target_length, or at the most that the model can write")
        with distributed.synchronized_errors():
            for rows in in_batches(distributed.shard(count), self.args.per_device_train_batch_size, "Making pairs"):
                found = self._given(model, rows, cuts) if self.columns else self._sampled(model, state, rows)
                if new := [pair for pair in found if pair.chosen != pair.rejected]:
                    own += self._with_references(model, new)
        cuts.report()
        pairs = distributed.gather_list(own)
        why = "their two summaries are the same" if self.columns else "their samples all score alike"
        if not pairs:
            mend = "Check the two columns." if self.columns else "Raise temperature, or change the rewards."
            raise ErosError(f"none of the {count} documents gives a pair: {why}. {mend}")
        if len(pairs) < count:
            log.warning(f"{count - len(pairs)} of {count} documents give no pair: {why}.")
        return pairs

    def _with_references(self, model: SpanCopyModel, pairs: Sequence[Pair]) -> list[Pair]:
        if model.backbone.is_chat:  # TRL computes them.
            return list(pairs)
        with autocast(self.args):
            references = self.collate(pairs)["pairs"].to(model.device).log_probs(model.eval()).T.tolist()
        return [replace(pair, reference=logps) for pair, logps in zip(pairs, references, strict=True)]

    def _sampled(self, model: SpanCopyModel, state: TrainerState, rows: Sequence[int]) -> Iterator[Pair]:
        args = self.args
        group = args.num_generations
        seeds = (derived_seed(args.seed, at) for at in rows)
        noise = torch.cat([self.task.noise(1, group, torch.Generator().manual_seed(seed)) for seed in seeds])
        completions = self.task.sample_groups(model, [self.documents[at] for at in rows], noise)
        samples, _ = self.task.score(completions, state)
        scores = [sample.columns["reward"] - args.missing_eos_penalty * sample.summary.truncated for sample in samples]
        for number, row in enumerate(rows):
            # With equal scores both are the group's first sample, which is no pair.
            members = range(number * group, (number + 1) * group)
            best = max(members, key=scores.__getitem__)
            worst = min(members, key=scores.__getitem__)
            yield Pair(row, completions[best].actions, completions[worst].actions, [])

    def _given(self, model: SpanCopyModel, rows: Sequence[int], cuts: Truncation) -> Iterator[Pair]:
        """The length that the model writes by default does not cut them. Pairs often differ only near their end."""
        longest = model.max_target_length if self.args.is_set("max_target_length") else model.target_limit
        limit = model.actions_within(longest or sys.maxsize)
        for at in rows:
            row = self.documents[at]
            actions = []
            lost = 0
            for column in self.columns:
                text = "".join(cell_texts(row.example.row[column], row.example.origin, column)).strip()
                target = align_target(model.vocabulary, text, [], row.source, limit, model.head is not None)
                cuts.count(row.example.origin, target.tokens_cut, 0)
                lost += target.tokens_cut
                actions.append(list(map(int, target.actions)))
            if lost and actions[0] == actions[1] and len({str(row.example.row[name]) for name in self.columns}) > 1:
                raise ErosError(
                    f"{row.example.origin}: its two summaries differ only after the {longest} tokens that they are cut "
                    "at. Raise max_target_length, or shorten them."
                )
            yield Pair(at, actions[0], actions[1], [])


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
