"""Fine-tunes an entailment model on claims."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import set_seed
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.claim_groups import claim_groups, claim_tokens, collate_claims, with_corrections, with_synthetic_errors
from eros.data.entity_cache import summary_entities
from eros.data.labeled_summaries import LabeledSummary, labeled_summaries
from eros.data.tables import Table, table_of
from eros.evaluation.agreement import agreement
from eros.limits import refuse_arguments
from eros.model.lineage import TrainingData, fingerprint
from eros.model.lora import merged_for_saving, restore_merged, with_adapter
from eros.model.writer import writing_model
from eros.terminal import in_batches, log
from eros.training.checker.config import CheckerConfig
from eros.training.checker.losses import fit_calibration, label_loss, pair_loss
from eros.training.micro_batches import MicroBatchCollator
from eros.training.mixin import RunMixin, init_without_model
from eros.training.setup import Inputs, Rows, Setup, lora_config
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor
from eros_extraction.pretrained import folder_for, switch_off_dropout
from eros_rewards.claims.calibration import Calibration
from eros_rewards.claims.entailment import SETTINGS_FILE, EntailmentModel, load_entailment_model
from eros_rewards.claims.scorer import ClaimScorer, overall


class CheckerTrainer(RunMixin):
    """Leaves in `args.output_dir` a checker that loads as `--checker DIR`. Raises ErosError for bad input.

    Each validation calibrates its scores, and gives those of `eros check --score`.

    Args:
        train_dataset: Rows with `document`, `prediction` and `faithful`, and perhaps `pair` or `correction`; or
            documents alone. Default: the data that `args` names. The other arguments are as for `SFTTrainer`.
    """

    STAGE = "Checker"
    CONFIG = CheckerConfig
    TAKES = ("data_collator",)
    SHOWN = ("loss", "loss/pair", "eval_balanced_accuracy", "eval_auc", "eval_threshold")

    __init__ = init_without_model

    @staticmethod
    def load(args: CheckerConfig, inputs: Inputs, table: Table, held_out: Table | None) -> Setup:
        extractor = load_extractor(args.extractor, use_kernels=args.use_kernels, device=str(args.device))
        train = with_corrections(labeled_summaries(table, args.columns, args.skip_blank_rows, required=False))
        data = TrainingData.of_run(table.source, (row.example.document for row in train), args.model_name_or_path)
        train = _with_both_labels(with_synthetic_errors(train, extractor, args.synthetic_errors, args.seed), table)
        validation = []
        if held_out:
            rows = _rows_to_score(args, extractor, held_out)
            unseen = list(compress(rows, data.are_unseen((row.example.document for row in rows), held_out.source)))
            validation = _with_both_labels(unseen, held_out) if unseen else []
        if not validation:
            log.warning("without validation rows the scores are not calibrated anew, and may be off.")
        fingerprints = _fingerprint(train), _fingerprint(validation)
        return Setup(args, _starting_model(args), extractor, data, fingerprints, train, validation or None)

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        self._retrieve = setup.model.settings.retriever(setup.args.device)
        self._prior = setup.model.settings.calibration or Calibration()
        groups = claim_groups(setup.examples, setup.extractor, self._retrieve)
        collate = inputs.data_collator or partial(collate_claims, setup.model)
        collator = MicroBatchCollator(collate, partial(claim_tokens, setup.model))
        return replace(setup, train=groups, collator=collator, metric_names=["auc", "balanced_accuracy"])

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return this micro-batch's share of the step's loss. Its outputs are the logged terms, by name."""
        count = inputs["counts"] if num_items_in_batch is None else num_items_in_batch
        parts = model(inputs["inputs"]).split(inputs["sizes"])
        groups = list(zip(parts[::2], parts[1::2], strict=True))
        terms = {
            "loss/label": torch.stack([label_loss(*group) for group in groups]).sum() / count,
            "loss/pair": torch.stack([pair_loss(*group) for group in groups]).sum() / count,
        }
        self.run.terms.add(terms)
        loss = terms["loss/label"] + self.args.pair_weight * terms["loss/pair"]
        return (loss, terms) if return_outputs else loss

    def validate(self, model: EntailmentModel, rows: Rows | None, **options: Any) -> PredictionOutput:
        refuse_arguments("a checker's validation", options)
        labeled = self.eval_dataset
        if rows is not None:
            labeled = _rows_to_score(self.args, self.setup.extractor, table_of(rows, "the given rows"))
        settings = model.settings
        scorer = ClaimScorer(model.judgements, settings, ("en",), retrieve=self._retrieve)
        examples = [labeled[at].example for at in distributed.shard(len(labeled))]
        texts = [example.prediction or "" for example in examples]
        signals = []
        with distributed.rank_local():
            entities = summary_entities(self.setup.extractor, texts)
            tagged = list(zip((example.document for example in examples), texts, entities, strict=True))
            for batch in in_batches(tagged, self.args.per_device_eval_batch_size, "Validating"):
                with self.args.autocast():
                    signals += scorer.signals(batch)
                self.notify("on_prediction_step")
        if rows is None:
            fixed = {"chat": 0.0} | ({} if settings.name_penalty is None else {"names": settings.name_penalty})
            labels = [bool(row.faithful) for row in labeled]
            settings.calibration = fit_calibration(distributed.gather_list(signals), labels, self._prior, **fixed)
            settings.threshold = 0.5
            settings.fail_inventions = settings.name_penalty is None
        with distributed.rank_local(), self.args.autocast():
            own = [overall(claims)[1] for claims in scorer(tagged)]  # The scorer remembers the model's answers.
        scores = distributed.gather_list(own)
        figures = agreement(labeled, scores, [score >= settings.threshold for score in scores])
        figures["threshold"] = settings.threshold
        return PredictionOutput(np.array(scores), np.array([row.faithful for row in labeled]), figures)

    def write_model(self, model: EntailmentModel, folder: Path) -> None:
        with writing_model(folder) as scratch:
            model.save(scratch, merged_for_saving(model.backbone, scratch))

    @staticmethod
    def read_weights(model: Any, folder: Path) -> None:
        stored = load_entailment_model(str(folder))
        restore_merged(model.backbone, stored.backbone, folder)
        for name in ("threshold", "calibration", "fail_inventions"):
            setattr(model.settings, name, getattr(stored.settings, name))


def _starting_model(args: CheckerConfig) -> EntailmentModel:
    set_seed(args.seed)
    name = args.model_name_or_path
    if name.startswith(("factcg:", "llm:")):
        raise ErosError(f"model_name_or_path: {name} cannot be trained. Train on its `eros check --json` rows.")
    is_spec = not name or name.startswith(("nli:", "minicheck:"))
    is_spec = is_spec or (folder_for(name, SETTINGS_FILE) / SETTINGS_FILE).exists()
    model = load_entailment_model(name if is_spec else f"nli:{name}")
    settings = model.settings
    settings.sentence_encoder = args.sentence_encoder or settings.sentence_encoder
    if args.name_penalty is not None:
        settings.name_penalty = args.name_penalty
    body = model.backbone.base_model
    stacks = (module for module in body.modules() if isinstance(module, nn.ModuleList))
    layers = max(reversed(list(stacks)), key=len)  # Of an encoder and a decoder of equal depth, the decoder.
    frozen = layers[: -args.trained_layers] if args.trained_layers else layers[:0]
    if config := lora_config(args):
        left_out = set(frozen.modules())
        config.exclude_modules = [name for name, part in model.backbone.named_modules() if part in left_out] or None
        model.backbone = with_adapter(model.backbone, config)
    elif args.trained_layers:
        body.requires_grad_(False)
        layers[len(frozen) :].requires_grad_(True)
    if args.disable_dropout:
        switch_off_dropout(model)
    return model


def _rows_to_score(args: CheckerConfig, extractor: Extractor, table: Table) -> list[LabeledSummary]:
    """Return labeled rows as they are. Only documents without summaries get synthetic errors."""
    rows = labeled_summaries(table, args.columns, args.skip_blank_rows, required=False)
    if rows[0].faithful is None:
        rows = with_synthetic_errors(rows, extractor, max(1, args.synthetic_errors), args.seed)
    return _with_both_labels(rows, table)


def _with_both_labels(rows: list[LabeledSummary], table: Table) -> list[LabeledSummary]:
    for label, name in ((True, "true"), (False, "false")):
        if not any(row.faithful is label for row in rows):
            raise ErosError(f"{table.source}: it gives no {name} summary. Add some, or documents of whole sentences.")
    return rows


def _fingerprint(rows: Sequence[LabeledSummary]) -> str:
    return fingerprint([(row.example.document, row.example.prediction, row.faithful) for row in rows])
