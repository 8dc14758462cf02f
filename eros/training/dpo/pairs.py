"""Makes the pairs that DPO trains on, for either family. Each checkpoint holds them, so they are made only once."""

import hashlib
import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerState

from eros import distributed
from eros.data.alignment import align_target
from eros.data.batches import PAD, SourceBatch, Tensors, padded
from eros.data.columns import Columns, plain
from eros.data.conversations import flatten_pairs
from eros.data.examples import Examples, cell_texts
from eros.data.predictions import with_pairs
from eros.data.preparation import Prepared, Truncation
from eros.data.tables import Table
from eros.generation.sampler import sampling_noise
from eros.model.lineage import weights_fingerprint
from eros.model.spancopy import SpanCopyModel
from eros.terminal import in_batches, log
from eros.training import validation
from eros.training.checkpoints import read_state
from eros.training.dpo.config import DPOConfig
from eros.training.dry_run import TRIAL_ROWS
from eros.training.micro_batches import summary_tokens
from eros.training.migrations import outdated_pairs
from eros.training.rewards import load_stage_two, sample_groups, score_completions
from eros.training.run import derived_seed
from eros.training.setup import Inputs, Setup
from eros_extraction.errors import ErosError
from eros_extraction.versioned import write_versioned

STATE_FILE = "dpo_pairs.json"
FORMAT_VERSION = 2
CANDIDATES = "extractor or max_source_length"
SHOWN = ("loss", "rewards/accuracies", "rewards/margins", "eval_reward", *validation.SHOWN)


@dataclass(frozen=True)
class Pair:
    row: int
    """The index of the pair's document in the training data."""
    chosen: list[int]
    rejected: list[int]
    """Both summaries are actions: tokens and copies."""
    reference: list[float]
    """The two log-probabilities under the starting model. TRL computes a chat model's, so those are not here."""


@dataclass(frozen=True)
class PairBatch(Tensors):
    sources: SourceBatch
    actions: Tensor
    """[2·B, T]: the chosen summaries, then the rejected."""
    reference: Tensor
    """[2, B]: the log-probabilities under the starting model."""

    def log_probs(self, model: nn.Module) -> Tensor:
        """Return the log-probabilities [2, B]. A pair's two summaries share one pass of the encoder."""
        about = torch.arange(len(self.actions) // 2, device=self.actions.device).repeat(2)
        return model(self.sources, self.actions, 1.0, about)[0].sum(1).view(2, -1)


def load_for_dpo(args: DPOConfig, inputs: Inputs, train: Table, held_out: Table | None) -> Setup:
    names = set(map(plain, train.header))
    columns = _pair_columns(args, train.header, train.source)
    if not columns and ("correction" in names or {"prediction", "faithful", "useful"} <= names):
        train = with_pairs(train, args.columns)
        columns = ["chosen", "rejected"]
    elif "correction" in names - set(map(plain, columns)):
        log.warning(f"{train.source}: the pairs are {' and '.join(columns)}, so the column `correction` is not used.")
    if not columns:
        return load_stage_two(args, inputs, train, held_out)
    roles = replace(args.columns, summary=columns[0], prediction=columns[1])
    flat = flatten_pairs(train, args.columns, *columns)
    examples = Examples(flat, roles, ["summary", "prediction"], skip_blank_rows=args.skip_blank_rows)
    return load_stage_two(args, inputs, examples, held_out and flatten_pairs(held_out, args.columns, *columns))


class Pairs:
    """Makes the pairs, or reads them from a checkpoint, while the model is still its own reference."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.args = setup.args
        self.documents = setup.train
        self.columns = _pair_columns(self.args, list(self.documents[0].example.row), setup.data.source)
        self.origin = {
            "model_name_or_path": weights_fingerprint(setup.model),
            "train_file": setup.fingerprints[0],
            CANDIDATES: _candidates_fingerprint(self.documents),
        }
        self.pairs: list[Pair] = []
        self.seconds = 0.0
        """After a dry run, this is the time that making all the pairs would take."""

    @torch.no_grad()
    def for_run(self, model: SpanCopyModel, state: TrainerState, checkpoint: Path | None) -> list[Pair]:
        if checkpoint:
            self.pairs = self._stored(model, state, checkpoint)
        elif self.args.dry_run:
            return self._for_dry_run(model, state)
        elif not self.pairs:
            self.pairs = self._make(model, state, range(len(self.documents)))
        return self.pairs

    def save(self, folder: Path) -> None:
        fields = {"origin": self.origin, "pairs": list(map(asdict, self.pairs))}
        write_versioned(folder / STATE_FILE, FORMAT_VERSION, fields)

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
        def read(origin: dict[str, str], pairs: list[dict[str, Any]]) -> tuple[list[str], list[Pair]]:
            return [name for name in self.origin if origin[name] != self.origin[name]], [Pair(**pair) for pair in pairs]

        changed, pairs = read_state(checkpoint, STATE_FILE, FORMAT_VERSION, read)
        has_old_candidates, has_old_references = outdated_pairs(checkpoint / STATE_FILE, self.args)
        if changed == [CANDIDATES] and has_old_candidates:
            log.warning(f"{checkpoint}: the extractor now finds other entities, so the pairs are made anew.")
            return self._make(model, state, range(len(self.documents)))
        if changed:
            raise ErosError(
                f"{checkpoint}: its pairs were made with another {' and '.join(changed)}. Give what its "
                "run_config.yaml names, or start a new run with it as model_name_or_path."
            )
        if has_old_references and model.spells_copies:
            batches = in_batches(pairs, self.args.per_device_train_batch_size, "Scoring pairs")
            return [pair for batch in batches for pair in self._with_references(model, batch)]
        return pairs

    def _for_dry_run(self, model: SpanCopyModel, state: TrainerState) -> list[Pair]:
        """Return the pairs of a few typical documents, repeated to the number that all documents would give."""
        few = self.documents.typical(TRIAL_ROWS * distributed.world_size())
        scale = len(self.documents) / len(few)
        began = time.monotonic()
        pairs = self._make(model, state, few)
        self.seconds = scale * (time.monotonic() - began)
        return list(islice(cycle(pairs), round(scale * len(pairs))))

    def _make(self, model: SpanCopyModel, state: TrainerState, places: Sequence[int]) -> list[Pair]:
        """Make the pairs of the documents at those `places`, a share on each rank."""
        count = len(places)
        mine = [places[at] for at in distributed.shard(count)]
        own = list[Pair]()
        cuts = Truncation("given summaries are cut at max_target_length, or at the most that the model can write")
        with distributed.synchronized_errors():
            for rows in in_batches(mine, self.args.per_device_train_batch_size, "Making pairs"):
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
        with self.args.autocast():
            references = self.collate(pairs)["pairs"].to(model.device).log_probs(model.eval()).T.tolist()
        return [replace(pair, reference=logps) for pair, logps in zip(pairs, references, strict=True)]

    def _sampled(self, model: SpanCopyModel, state: TrainerState, rows: Sequence[int]) -> Iterator[Pair]:
        args = self.args
        group = args.num_generations
        seeds = (derived_seed(args.seed, at) for at in rows)
        noise = torch.cat([sampling_noise(model, 1, group, torch.Generator().manual_seed(seed)) for seed in seeds])
        completions = sample_groups(self.setup, model, [self.documents[at] for at in rows], noise)
        samples, _ = score_completions(self.setup, completions, state)
        scores = [sample.columns["reward"] - args.missing_eos_penalty * sample.summary.truncated for sample in samples]
        for number, row in enumerate(rows):
            # With equal scores both are the group's first sample, which is no pair.
            members = range(number * group, (number + 1) * group)
            best = max(members, key=scores.__getitem__)
            worst = min(members, key=scores.__getitem__)
            yield Pair(row, completions[best].actions, completions[worst].actions, [])

    def _given(self, model: SpanCopyModel, rows: Sequence[int], cuts: Truncation) -> Iterator[Pair]:
        """Yield the table's pairs. The default length does not cut them, since they often differ only near the end."""
        longest = model.target_limit if "max_target_length" in self.setup.chosen else model.max_target_length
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


def _candidates_fingerprint(documents: Iterable[Prepared]) -> str:
    """A copy is an index into its document's candidates, so pairs hold only while the candidates stay the same."""
    content = hashlib.sha256()
    for row in documents:
        content.update(json.dumps([len(row.source.ids), *row.source.names]).encode())
    return content.hexdigest()[:16]


def _pair_columns(args: DPOConfig, header: Sequence[str], source: str) -> list[str]:
    """Return the columns of the chosen and the rejected summaries, or none if the pairs are to be sampled."""
    wanted = {"chosen": args.chosen_column, "rejected": args.rejected_column}
    found = {role: Columns(summary=name or role).match("summary", header) for role, name in wanted.items()}
    if not any([*wanted.values(), *found.values()]):
        return []
    if lacking := next((role for role, name in found.items() if name is None), None):
        raise ErosError(
            f"{source}: it has no column {wanted[lacking] or lacking!r}, which a pair needs. "
            f"Name one of {', '.join(header)} with --{lacking}_column."
        )
    return list(map(str, found.values()))
