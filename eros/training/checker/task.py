"""The checker's task: claims with their evidence to train on, and a calibration at each validation."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import set_seed
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.entity_cache import summary_entities
from eros.data.labeled_summaries import LabeledSummary, labeled_summaries
from eros.data.run_options import run_options
from eros.data.tables import Table, table_of
from eros.evaluation.agreement import agreement
from eros.model.lineage import TrainingData
from eros.model.lora import merged_for_saving, restore_merged, with_adapter
from eros.model.writer import writing_model
from eros.terminal import in_batches, log
from eros.training.checker.calibration import fit_calibration
from eros.training.checker.config import CheckerConfig
from eros.training.checker.examples import ClaimGroup, claim_groups, with_corrections
from eros.training.checker.synthetic import with_synthetic_errors
from eros.training.dry_run import Forecast
from eros.training.inputs import Rows, lora_config, refuse_arguments, skip_validation
from eros.training.precision import autocast
from eros.training.records import Card
from eros.training.task import Task
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor
from eros_extraction.pretrained import folder_for, switch_off_dropout
from eros_rewards.claims.calibration import Calibration, Signals
from eros_rewards.claims.entailment import SETTINGS_FILE, CheckerSettings, EntailmentModel, load_entailment_model
from eros_rewards.claims.scorer import ClaimScorer, Row, overall


class CheckerTask(Task):
    metric_names = ("auc", "balanced_accuracy")

    def __init__(self, args: CheckerConfig, train_table: Table, eval_table: Table | None) -> None:
        self.args = args
        self.extractor = load_extractor(args.extractor, use_kernels=args.use_kernels, device=str(args.device))
        args.extractor = self.extractor.spec
        train = with_corrections(labeled_summaries(train_table, args.columns, args.skip_blank_rows, False))
        self._train_rows = with_synthetic_errors(train, self.extractor, args.synthetic_errors, args.seed)
        _require_both_labels(self._train_rows, train_table)
        documents = (row.example.document for row in train)
        self.data = TrainingData.of_run(train_table.source, documents, args.model_name_or_path)
        self.eval_dataset = None
        if eval_table:
            rows = self._rows_to_score(eval_table)
            unseen = self.data.are_unseen((row.example.document for row in rows), eval_table.source)
            self.eval_dataset = list(compress(rows, unseen)) or None
            if self.eval_dataset:
                _require_both_labels(self.eval_dataset, eval_table)
        if not self.eval_dataset:
            skip_validation(args)
            log.warning("without validation_file the scores are not calibrated anew, and may be off.")
        self.fingerprints = _fingerprint(self._train_rows), _fingerprint(self.eval_dataset or [])
        self.model = _starting_model(args)
        self._retrieve = self.model.settings.retriever(args.device)
        self._prior = self.model.settings.calibration
        self.train_dataset = claim_groups(self._train_rows, self.extractor, self._retrieve)

    def new_model(self, given: Any) -> EntailmentModel:
        return _starting_model(self.args)

    def keep_model_of(self, checkpoint: Path) -> bool:
        """A run keeps the model that it began with, whatever the default is now. Returns whether that is another."""
        if self.args.model_name_or_path or not (began := run_options(checkpoint).get("model_name_or_path")):
            return False
        self.args.model_name_or_path = began
        self.model.settings = CheckerSettings.read(checkpoint)
        if self.args.use_peft:
            for ours, theirs in zip(_frozen(self.model), _frozen(_starting_model(self.args)), strict=True):
                ours.copy_(theirs)
        self._retrieve = self.model.settings.retriever(self.args.device)
        self._prior = self.model.settings.calibration
        self.train_dataset = claim_groups(self._train_rows, self.extractor, self._retrieve)
        return True

    def collate(self, groups: Sequence[ClaimGroup]) -> dict[str, Any]:
        """A passage too long for one input is represented by its first part."""
        inputs = [self.model.tokenize(*pair)[0] for group in groups for pair in group.true + group.false]
        sizes = [len(part) for group in groups for part in group]
        return {"inputs": self.model.collate(inputs), "sizes": sizes, "counts": torch.tensor(len(groups))}

    def tokens(self, group: ClaimGroup) -> int:
        return sum(len(self.model.tokenize(*pair)[0]["input_ids"]) for pair in group.true + group.false)

    def predict(self, trainer: Any, model: EntailmentModel, rows: Rows | None, **options: Any) -> PredictionOutput:
        refuse_arguments("a checker's validation", options)
        labeled = trainer.eval_dataset if rows is None else self._rows_to_score(table_of(rows, "the given rows"))
        settings = model.settings
        scorer = ClaimScorer(model.judgements, 0.5, ("en",), settings.name_penalty, retrieve=self._retrieve)
        tagged = list[Row]()
        signals = []
        with distributed.alone():
            for part in in_batches(distributed.shard(len(labeled)), self.args.per_device_eval_batch_size, "Validating"):
                documents = [labeled[at].example.document for at in part]
                texts = [labeled[at].example.prediction or "" for at in part]
                batch = list(zip(documents, texts, summary_entities(self.extractor, texts), strict=True))
                tagged += batch
                if rows is None:
                    with autocast(self.args):
                        signals += scorer.signals(batch)
                trainer.notify("on_prediction_step")
        if rows is None:
            self._calibrate(settings, labeled, distributed.gather_list(signals))
        scorer.threshold = settings.threshold
        scorer.calibration = settings.calibration
        with distributed.alone(), autocast(self.args):
            own = [overall(claims)[1] for claims in scorer(tagged)]  # The scorer remembers the model's answers.
        scores = distributed.gather_list(own)
        figures = agreement(labeled, scores, [score >= settings.threshold for score in scores])
        figures["threshold"] = settings.threshold
        return PredictionOutput(np.array(scores), np.array([row.faithful for row in labeled]), figures)

    def forecast(self, trainer: Any, model: EntailmentModel, forecast: Forecast) -> Forecast:
        return forecast

    def subfolders(self) -> list[str]:
        return []

    def write_model(self, model: EntailmentModel, folder: Path, is_checkpoint: bool) -> None:
        with writing_model(folder) as scratch:
            model.save(scratch, merged_for_saving(model.backbone, scratch))

    def load_weights(self, model: EntailmentModel, folder: Path) -> None:
        stored = load_entailment_model(str(folder))
        restore_merged(model.backbone, stored.backbone, folder)
        model.settings.threshold = stored.settings.threshold
        model.settings.calibration = stored.settings.calibration

    def card(self, is_checkpoint: bool) -> Card:
        return Card(
            title="A claim checker",
            task="text-classification",
            usage="```bash\neros check summaries.jsonl --checker path/to/this/folder\n```",
            facts={"Threshold": f"{self.model.settings.threshold:.3g}"},
            caveat="The validation scores are of the data that it was calibrated on.",
        )

    def _rows_to_score(self, table: Table) -> list[LabeledSummary]:
        """People's labels as they are. Only bare documents get synthetic errors."""
        rows = labeled_summaries(table, self.args.columns, self.args.skip_blank_rows, required=False)
        if rows[0].faithful is None:
            rows = with_synthetic_errors(rows, self.extractor, max(1, self.args.synthetic_errors), self.args.seed)
        _require_both_labels(rows, table)
        return rows

    def _calibrate(
        self, settings: CheckerSettings, rows: Sequence[LabeledSummary], signals: list[Sequence[Signals]]
    ) -> None:
        start = self._prior or Calibration()
        fixed = []
        if settings.name_penalty is not None:
            start = replace(start, names=settings.name_penalty)
            fixed = ["names"]
        settings.threshold = 0.5
        settings.calibration = fit_calibration(signals, [bool(row.faithful) for row in rows], start, fixed)


def _frozen(model: nn.Module) -> list[nn.Parameter]:
    return [weights for weights in model.parameters() if not weights.requires_grad]


def _starting_model(args: CheckerConfig) -> EntailmentModel:
    set_seed(args.seed)
    name = args.model_name_or_path
    if name.startswith(("factcg:", "llm:")):
        raise ErosError(f"model_name_or_path: {name} cannot be trained. Train on its `eros check --json` rows.")
    is_spec = not name or name.startswith(("nli:", "minicheck:"))
    is_spec = is_spec or (folder_for(name, SETTINGS_FILE) / SETTINGS_FILE).exists()
    model = load_entailment_model(name if is_spec else f"nli:{name}")
    args.model_name_or_path = name.removeprefix("nli:")
    settings = model.settings
    settings.sentence_encoder = args.sentence_encoder or settings.sentence_encoder
    if args.name_penalty is not None:
        settings.name_penalty = args.name_penalty
        settings.calibration = settings.calibration and replace(settings.calibration, names=args.name_penalty)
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


def _require_both_labels(rows: Sequence[LabeledSummary], table: Table) -> None:
    for label, name in ((True, "true"), (False, "false")):
        if not any(row.faithful is label for row in rows):
            raise ErosError(f"{table.source}: it gives no {name} summary. Add some, or documents of whole sentences.")


def _fingerprint(rows: Sequence[LabeledSummary]) -> str:
    cells = [(row.example.document, row.example.prediction, row.faithful) for row in rows]
    return hashlib.sha256(repr(cells).encode()).hexdigest()[:16]
