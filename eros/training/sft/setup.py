"""Sets up stage one for either family: the head, the picker, and labeled references."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from eros import distributed
from eros.data.batches import PAD, SourceBatch, TargetBatch
from eros.data.picker_fitting import fit_picker
from eros.data.predictions import with_documents, with_targets
from eros.data.preparation import Labeling, Prepared
from eros.data.prepared_dataset import Preparation
from eros.data.tables import Table
from eros.model.loader import set_reading
from eros.model.speaker_tokens import name_speakers
from eros.terminal import in_batches
from eros.training import validation
from eros.training.micro_batches import summary_tokens
from eros.training.setup import (
    Inputs,
    Setup,
    choose_trained_weights,
    examples_of,
    load_summarizer,
    lora_config,
    prepare_rows,
    set_decoding,
)
from eros.training.sft.config import SFTConfig
from eros.training.sft.interpolation import FullAdapterInSteps, scaled_down
from eros.training.sft.references import ReferenceCheck
from eros_extraction.errors import ErosError

SHOWN = ("loss", "loss/ce", "loss/tp", "eval_loss", *validation.SHOWN)
_WHY_REFERENCES = "SFT learns from references. If you have none, `eros data write` has a teacher write them."
_SCORES_PER_TOKEN = 400
"""With dropout, a CPU keeps every attention score. This many scores take the memory of a token."""


def load_stage_one(args: SFTConfig, inputs: Inputs, train: Table, validation: Table | None) -> Setup:
    if args.copy_head == "none" and args.relevance_weight:
        raise ErosError("relevance_weight has no effect with copy_head none. Leave one out.")
    train = with_targets(with_documents(train, args.data, args.columns, args.encoding, all_columns=False), args.columns)
    validation = validation and with_targets(validation, args.columns)
    setup = load_summarizer(args, inputs, examples_of(args, train, _WHY_REFERENCES), validation, _WHY_REFERENCES)
    model = setup.model
    if args.source_prefix is not None:
        if setup.is_chat:
            raise ErosError("source_prefix is for encoder-decoders. Give a chat model a prompt instead.")
        model.settings = replace(model.settings, source_prefix=args.source_prefix)
    if args.name_speakers and not model.trained_by_eros:
        name_speakers(model.vocabulary.tokenizer, (example.document for example in setup.examples))
    return setup


def set_up_stage_one(setup: Setup, inputs: Inputs) -> Setup:
    args = setup.args
    model = setup.model
    set_reading(model, args.max_source_length)
    set_decoding(model, args)
    if setup.checker and args.check_references:
        if args.dry_run:
            setup = replace(setup, lead_time=ReferenceCheck(setup).forecast())
        else:
            ReferenceCheck(setup).run()
    model.set_head(args.copy_head, relevance=args.relevance_weight > 0)
    if args.pick_ratio is not None:
        picker = fit_picker(setup.examples, args.pick_ratio) if args.pick_ratio else None
        model.settings = replace(model.settings, picker=picker)
    adapter = inputs.peft_config or lora_config(args)
    if args.adapter_weight < 1:
        adapter = scaled_down(adapter, args.adapter_weight)
        setup = replace(setup, callbacks=[FullAdapterInSteps(model, args.adapter_weight)])
    choose_trained_weights(setup, adapter)
    labeling = Labeling(model.actions_within(args.max_target_length), not model.spells_copies, args.tp_supported_only)
    preparation = Preparation(
        setup.extractor, model.vocabulary, model.reading, model.head is not None, labeling=labeling
    )
    for_training = replace(preparation, by_reference=True, labeling=replace(labeling, repair=args.repair_references))
    train = prepare_rows(setup, setup.examples, for_training)
    held_out = setup.validation and prepare_rows(setup, setup.validation, preparation)
    return replace(
        setup, train=train, validation=held_out, preparation=preparation, metric_names=["loss", *setup.metric_names]
    )


def collate(rows: Sequence[Prepared]) -> dict[str, Any]:
    """`counts` are what the terms are averaged over: the trained actions, the rows and the copy candidates."""
    targets = TargetBatch.of([row.target for row in rows if row.target])
    counts = torch.tensor([targets.trained.sum(), len(rows), (targets.relevant != PAD).sum()])
    return {"sources": SourceBatch.of([row.source for row in rows]), "targets": targets, "counts": counts}


def row_tokens(setup: Setup, row: Any) -> int:
    source = len(row.source.ids)
    if setup.args.device.type == "cpu" and not setup.is_chat:
        source += source * max(row.source.windows) // _SCORES_PER_TOKEN
    return summary_tokens(setup.args, source, len(row.target.actions))


@torch.no_grad()
def mean_loss(args: SFTConfig, rows: Sequence[Prepared], loss: Callable[[list[Prepared], Tensor], Tensor]) -> float:
    """Return the loss over all rows, a share on each rank. `loss` takes some rows, and the counts of all."""
    mine = distributed.shard(len(rows))
    counts = torch.stack(distributed.gather_list(collate([rows[at]])["counts"] for at in mine)).sum(0).clamp(min=1)
    share = 0.0
    with distributed.rank_local():
        for part in in_batches(mine, args.per_device_eval_batch_size, "Validation loss"):
            with args.autocast():
                share += loss([rows[at] for at in part], counts).item()
    return sum(distributed.gather_object(share))
