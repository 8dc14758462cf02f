"""Fine-tunes an entailment model on claims, and calibrates its scores at each validation."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import TrainerCallback, set_seed
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.entity_cache import summary_entities
from eros.data.labeled_summaries import LabeledSummary, labeled_summaries
from eros.data.tables import Table, table_of
from eros.evaluation.agreement import agreement
from eros.evaluation.metrics import Scores
from eros.model.lora import merged_for_saving, restore_merged, with_adapter
from eros.model.writer import writing_model
from eros.terminal import in_batches, log
from eros.training.base import ComputeMetrics
from eros.training.checker.calibration import fit_calibration
from eros.training.checker.config import CheckerConfig
from eros.training.checker.examples import ClaimGroup, claim_groups, with_corrections
from eros.training.checker.losses import label_loss, pair_loss
from eros.training.checker.synthetic import with_synthetic_errors
from eros.training.inputs import Rows, lora_config
from eros.training.ppo.policy import switch_off_dropout
from eros.training.records import Card, stored_option
from eros.training.supervised import SupervisedTrainer
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor
from eros_extraction.pretrained import folder_for
from eros_rewards.claims.calibration import Calibration, Signals
from eros_rewards.claims.entailment import SETTINGS_FILE, EntailmentModel, Settings, load_entailment_model
from eros_rewards.claims.scorer import ClaimScorer, Row, overall


class CheckerTrainer(SupervisedTrainer):
    """Leaves in `args.output_dir` a checker that loads as `--checker DIR`.

    A data set has `document`, `prediction` and `faithful`, and may have `pair` or `correction`; or it has documents
    alone. What is not passed is read from `args`. Raises ErosError for bad input.
    """

    args: CheckerConfig
    model: EntailmentModel
    _stage, _shown = "Checker", ("loss", "loss/pair", "eval_balanced_accuracy", "eval_auc", "eval_threshold")

    def __init__(
        self,
        *,
        args: CheckerConfig | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        compute_metrics: ComputeMetrics | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        **unknown: Any,
    ) -> None:
        self._read_inputs(args or CheckerConfig(), None, (train_dataset, eval_dataset), unknown)
        args = self.args
        self._extractor = load_extractor(args.extractor, use_kernels=args.use_kernels, device=str(args.device))
        args.extractor = self._extractor.spec
        train = with_corrections(labeled_summaries(self._train_table, args.columns, args.skip_blank_rows, False))
        train = with_synthetic_errors(train, self._extractor, args.synthetic_errors, args.seed)
        _require_both_labels(train, self._train_table)
        validation = self._rows_to_score(self._eval_table) if self._eval_table else []
        if not validation:
            log.warning("without validation_file the scores are not calibrated anew, and may be off.")
        self._fingerprints = _fingerprint(train), _fingerprint(validation)
        if compute_metrics is None:
            self._check_best_metric(["auc", "balanced_accuracy"])
        self.model = _starting_model(args)
        self._place_model(self.model, self.model.backbone)
        self._train_rows = train
        data = {"train_dataset": self._prepare(), "eval_dataset": validation or None}
        options = {"compute_metrics": compute_metrics, "optimizers": optimizers}
        super().__init__(callbacks, optimizer_cls_and_kwargs, data_collator=self._collate, **data, **options)

    def evaluate(
        self, eval_dataset: Rows | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The scores of `eros check --score`. On the validation data, it first calibrates the scores."""
        rows = (
            self.eval_dataset if eval_dataset is None else self._rows_to_score(table_of(eval_dataset, "eval_dataset"))
        )
        if not rows:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        return self._report(self._score(rows, calibrate=eval_dataset is None)[2], metric_key_prefix)

    def predict(self, test_dataset: Rows, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """Each labeled summary's score, its label, and the scores of `evaluate`."""
        *arrays, scores = self._score(self._rows_to_score(table_of(test_dataset, "test_dataset")), calibrate=False)
        return PredictionOutput(*arrays, self._report(scores, metric_key_prefix, "on_predict"))

    def _prepare(self) -> list[ClaimGroup]:
        settings = self.model.settings
        self._retrieve, self._prior = settings.retriever(self.args.device), settings.calibration
        return claim_groups(self._train_rows, self._extractor, self._retrieve)

    def _load_stage_state(self, folder: Path) -> None:
        """A run keeps the model that it began with, which by default was once the one without the adapter."""
        if self.args.model_name_or_path or not (began := stored_option(folder, "model_name_or_path")):
            return
        self.args.model_name_or_path, self.model.settings = began, Settings.read(folder)
        if self.args.use_peft:
            frozen = (
                [weights for weights in model.parameters() if not weights.requires_grad]
                for model in (self.model, _starting_model(self.args))
            )
            for ours, theirs in zip(*frozen, strict=True):
                ours.copy_(theirs)
        self.train_dataset = self._prepare()

    def _collate(self, groups: Sequence[ClaimGroup]) -> dict[str, Any]:
        """A passage too long for one input is represented by its first part."""
        inputs = [self.model.tokenize(*pair)[0] for group in groups for pair in group.true + group.false]
        return {"inputs": self.model.collate(inputs), "sizes": [len(part) for group in groups for part in group]}

    def _counts(self, batches: Sequence[dict[str, Any]]) -> int:
        return sum(len(batch["sizes"]) // 2 for batch in batches)

    def _loss(self, model: nn.Module, inputs: dict[str, Any], counts: Any) -> tuple[Tensor, dict[str, Tensor]]:
        parts, counts = model(inputs["inputs"]).split(inputs["sizes"]), counts or self._counts([inputs])
        groups = list(zip(parts[::2], parts[1::2], strict=True))
        label, pair = (
            torch.stack([loss(*group) for group in groups]).sum() / counts for loss in (label_loss, pair_loss)
        )
        return label + self.args.pair_weight * pair, {"loss/label": label, "loss/pair": pair}

    def _rows_to_score(self, table: Table) -> list[LabeledSummary]:
        """People's labels as they are. Only bare documents get synthetic errors."""
        rows = labeled_summaries(table, self.args.columns, self.args.skip_blank_rows, required=False)
        if rows[0].faithful is None:
            rows = with_synthetic_errors(rows, self._extractor, max(1, self.args.synthetic_errors), self.args.seed)
        _require_both_labels(rows, table)
        return rows

    def _score(self, rows: Sequence[LabeledSummary], calibrate: bool) -> tuple[Any, Any, Scores]:
        engine, settings = self._engine, self.model.settings
        scorer = ClaimScorer(self.model.judgements, 0.5, ("en",), settings.name_penalty, retrieve=self._retrieve)
        tagged, signals = list[Row](), []
        with engine.gathered_parameters(), distributed.synchronized_errors(), self._signals.abandonable():
            for part in in_batches(distributed.shard(len(rows)), self.args.per_device_eval_batch_size, "Validating"):
                documents, texts = zip(
                    *((rows[at].example.document, rows[at].example.prediction or "") for at in part), strict=True
                )
                tagged += (batch := list(zip(documents, texts, summary_entities(self._extractor, texts), strict=True)))
                with engine.autocast():
                    signals += scorer.signals(batch)
                self._notify("on_prediction_step")
        if calibrate:
            self._calibrate(rows, [found for part in distributed.gather_object(signals) for found in part])
        scorer.threshold, scorer.calibration = settings.threshold, settings.calibration
        with engine.gathered_parameters(), distributed.synchronized_errors(), engine.autocast():
            mine = [overall(claims)[1] for claims in scorer(tagged)]  # The scorer remembers the model's answers.
        scores = [score for part in distributed.gather_object(mine) for score in part]
        arrays = np.array(scores), np.array([row.faithful for row in rows])
        figures = agreement(rows, scores, [score >= settings.threshold for score in scores])
        figures["threshold"] = settings.threshold
        return *arrays, figures | (self._user_metrics(*arrays) if self.compute_metrics else {})

    def _calibrate(self, rows: Sequence[LabeledSummary], signals: Sequence[Sequence[Signals]]) -> None:
        settings, start, fixed = self.model.settings, self._prior or Calibration(), []
        if settings.name_penalty is not None:
            start, fixed = replace(start, names=settings.name_penalty), ["names"]
        labels = [bool(row.faithful) for row in rows]
        settings.threshold, settings.calibration = 0.5, fit_calibration(signals, labels, start, fixed)

    def _write_model(self, folder: Path) -> None:
        with writing_model(folder) as scratch:
            self.model.save(scratch, merged_for_saving(self.model.backbone, scratch))

    def _load_weights(self, folder: Path) -> None:
        stored = load_entailment_model(str(folder))
        restore_merged(self.model.backbone, stored.backbone, folder)
        self.model.settings.threshold = stored.settings.threshold
        self.model.settings.calibration = stored.settings.calibration

    def _card(self) -> Card:
        return Card(
            title="A claim checker",
            task="text-classification",
            usage="```bash\neros check summaries.jsonl --checker path/to/this/folder\n```",
            facts={"Threshold": f"{self.model.settings.threshold:.3g}"},
            caveat="The validation scores are of the data that it was calibrated on.",
        )


def _starting_model(args: CheckerConfig) -> EntailmentModel:
    set_seed(args.seed)
    name = args.model_name_or_path
    if name.startswith(("factcg:", "llm:")):
        raise ErosError(f"model_name_or_path: {name} cannot be trained. Train on its `eros check --json` rows.")
    is_spec = not name or name.startswith(("nli:", "minicheck:"))
    is_spec = is_spec or (folder_for(name, SETTINGS_FILE) / SETTINGS_FILE).exists()
    model = load_entailment_model(name if is_spec else f"nli:{name}")
    args.model_name_or_path, settings = name.removeprefix("nli:"), model.settings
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
