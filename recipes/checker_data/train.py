"""Train the default checker: an adapter, and a token head that marks a claim's evidence and its wrong words.

    python -m recipes.checker_data.train --config recipes/configs/checker_shipped.yaml \\
        --train_file runs/checker-rows/train.jsonl --validation_file runs/checker-rows/validation.jsonl

The head learns from the columns `evidence_sentences` and `wrong_words`, which `mix` writes for the labelled claims.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import regex
import torch
from safetensors.torch import load_model
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from eros import CheckerConfig, CheckerTrainer, launch
from eros.data.claim_groups import ClaimGroup, collate_claims
from eros.data.labeled_summaries import LabeledSummary
from eros.data.tables import Table
from eros.training.setup import Inputs, Setup
from eros_extraction.sentences import Span, split_sentences
from eros_rewards.claims.deberta import project_positions_once
from eros_rewards.claims.entailment import HEAD_FILE, EntailmentModel

PASSAGE = 0
CLAIM = 1


def places(words: str, text: str) -> list[Span]:
    """Return each place where the text has these whole words, however they are spaced."""
    pattern = r"\s+".join(map(regex.escape, words.split()))
    return [found.span() for found in regex.finditer(rf"(?<!\w){pattern}(?!\w)", text)] if pattern else []


def marked_spans(row: LabeledSummary, passage: str, claim: str) -> dict[int, list[Span]]:
    """Return the evidence in the passage and the wrong words in the claim. Leave out a text that has no label."""
    marked: dict[int, list[Span]] = {}
    evidence = []
    for line in (row.example.row.get("evidence_sentences") or "").splitlines():
        # A passage can have only a part of a cited turn.
        evidence += places(line, passage) or [span for part in split_sentences(line) for span in places(part, passage)]
    if evidence:
        marked[PASSAGE] = evidence
    wrong = places(row.example.row.get("wrong_words") or "", claim)
    if wrong or row.faithful:
        marked[CLAIM] = wrong
    return marked


def collate_with_marks(
    model: EntailmentModel, rows_by_claim: dict[str, LabeledSummary], groups: Sequence[ClaimGroup]
) -> dict[str, Any]:
    """Add `token_labels` [B, T, 2] to the batch. A NaN is no label."""
    batch = collate_claims(model, groups)
    labels = torch.full((*batch["inputs"]["input_ids"].shape, 2), torch.nan)
    for number, (passage, claim) in enumerate(pair for group in groups for pair in group.true + group.false):
        encoded = model.encode(passage, claim)
        if claim in rows_by_claim and len(encoded.input_ids) <= model.max_tokens:
            marked = marked_spans(rows_by_claim[claim], passage, claim)
            for at, text in enumerate(encoded.sequence_ids()):
                if text in marked:
                    token_end = encoded.token_to_chars(at).end
                    labels[number, at, text] = any(start < token_end <= end for start, end in marked[text])
    return batch | {"token_labels": labels}


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Sum each text's mean cross-entropy over its labelled tokens."""
    known = ~labels.isnan()
    losses = binary_cross_entropy_with_logits(logits.float(), labels.nan_to_num(), weight=known, reduction="none")
    return (losses.sum(1) / known.sum(1).clamp(min=1)).sum()


def speed_up(classifier: Any, trained_layers: int, in_bf16: bool) -> None:
    """Train with the attention that inference uses, which is faster and has no dropout."""
    project_positions_once(classifier)
    layers = classifier.base_model.encoder.layer
    for layer in layers[-trained_layers:]:  # Their weights change, so each pass projects the positions again.
        layer.attention.self.register_forward_hook(lambda attention, *unused: attention.positions.clear())
    for part in layers[:-trained_layers].modules():
        if in_bf16 and isinstance(part, nn.Linear):
            part.bfloat16()  # Autocast would convert these frozen weights again in every pass.


class MarkingTrainer(CheckerTrainer):
    @staticmethod
    def load(args: CheckerConfig, inputs: Inputs, table: Table, held_out: Table | None) -> Setup:
        setup = CheckerTrainer.load(args, inputs, table, held_out)
        model = setup.model
        model.settings = replace(model.settings, name_speakers=True, marks=True)
        model.token_head = nn.Linear(model.backbone.config.hidden_size, 2)
        if args.use_peft and args.trained_layers:
            speed_up(model.backbone.get_base_model(), args.trained_layers, args.mixed_precision == "bf16")
        return setup

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        setup.model.token_head.register_forward_hook(self._keep_token_logits)
        labelled = (row for row in setup.examples if row.example.row.get("evidence_sentences") is not None)
        rows_by_claim = {" ".join(row.example.prediction.split()): row for row in labelled}
        collate = partial(collate_with_marks, setup.model, rows_by_claim)
        return super().set_up(setup, replace(inputs, data_collator=collate))

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss, terms = super().compute_loss(model, inputs, True, num_items_in_batch)
        count = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        own = {"loss/token": token_loss(self._token_logits, inputs["token_labels"]) / count}
        self.run.terms.add(own)
        loss = loss + own["loss/token"]
        return (loss, terms | own) if return_outputs else loss

    @staticmethod
    def read_weights(model: Any, folder: Path) -> None:
        CheckerTrainer.read_weights(model, folder)
        load_model(model.token_head, folder / HEAD_FILE)

    def _keep_token_logits(self, head: nn.Module, inputs: Any, logits: Tensor) -> None:
        self._token_logits = logits


if __name__ == "__main__":
    launch(CheckerConfig, MarkingTrainer)
