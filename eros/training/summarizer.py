"""The task of every stage that trains a summarizer: its starting model, its rows, and validation by generation."""

import math
import multiprocessing
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from peft import LoraConfig
from transformers import PreTrainedTokenizerBase, TrainerState
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.batches import PAD, padded
from eros.data.examples import Examples
from eros.data.files import PARTIAL
from eros.data.lost_letters import warn_of_lost_letters
from eros.data.preparation import Prepared, Truncation
from eros.data.prepared_dataset import Preparation, PreparedDataset
from eros.data.tables import Table, table_of
from eros.data.tagger_fit import ROWS_LOOKED_AT, warn_if_tagger_unfit
from eros.data.vocabulary import Vocabulary
from eros.evaluation.metrics import REFERENCE_FREE_METRICS, REFERENCE_METRICS, Scores, aggregate
from eros.evaluation.row_scores import score_examples
from eros.generation.loop import DecodingLoop, in_groups
from eros.generation.options import Decoding
from eros.generation.summary import Completion, Summary
from eros.generation.usage import usage
from eros.model.lineage import TrainingData
from eros.model.loader import load_model, load_weights, set_extractor
from eros.model.lora import add_adapter, has_adapter, merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import needs_eros, save_model, subfolders
from eros.terminal import log
from eros.training import records
from eros.training.dry_run import Forecast
from eros.training.frozen_encoder import settle_encoder
from eros.training.inputs import Rows, lora_config, refuse_arguments, skip_validation
from eros.training.precision import autocast
from eros.training.start import Model, starting_model
from eros.training.task import Task
from eros_extraction.errors import ErosError
from eros_extraction.loader import parse_spec

SAMPLES_PER_LOG = 4
SHOWN = ("eval_rougeL", "eval_src_p", "eval_sum_r", "eval_entities_per_summary", "eval_words_per_summary")
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Sample:
    """A summary without its document's tokens and entities, small enough to send between ranks."""

    id: str | int
    summary: Summary
    token_ids: list[int]
    reference: str | None
    document: str
    columns: dict[str, Any] = field(default_factory=dict)
    credit: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """For a reward that says so, the actions that earned parts of it."""

    @classmethod
    def of(cls, done: Completion, vocabulary: Vocabulary) -> "Sample":
        ids = vocabulary.expand(done.actions, done.row.source.names)
        return cls(done.row.example.id, done.summary, ids, done.row.example.summary, done.row.example.document)


class SummarizerTask(Task):
    """A stage's subclass gives `_prepare`, `_stage_scores` and `_stage_metric_names`."""

    def __init__(
        self,
        args: Any,
        model: Model | None,
        train: Examples,
        eval_table: Table | None,
        tokenizer: PreTrainedTokenizerBase | None,
        peft_config: LoraConfig | None,
        why_references: str,
    ) -> None:
        """`why_references` ends the error for a table without any, and is empty if none are needed."""
        self.args = args
        self.train_examples = train
        self._why_references = why_references
        self._tokenizer = tokenizer
        self._peft_config = peft_config
        self._in_memory = not isinstance(model, str | Path | None)
        validation = examples_of(args, eval_table, why_references) if eval_table else None
        start = None if self._in_memory else args.model_name_or_path
        self.data = TrainingData.of_run(train.source, (example.document for example in train), start)
        if validation:
            validation.keep(self.data.are_unseen((example.document for example in validation), validation.source))
        if not validation:
            skip_validation(args)
        self._has_references = any(example.summary for example in validation or ())
        self.fingerprints = train.fingerprint, validation.fingerprint if validation else ""
        self.model = self._starting_model(model)
        self.extractor = set_extractor(self.model, args.extractor, args.use_kernels, str(args.device))
        args.extractor = self.extractor.spec
        args.max_source_length = self.model.settings.max_source_length
        args.max_target_length = self.model.max_target_length
        warn_if_tagger_unfit(train, self.extractor)
        warn_of_lost_letters(islice(train, ROWS_LOOKED_AT), self.model.vocabulary)
        self.train_dataset: Any = self._prepare(train)
        self.eval_dataset = self._prepare(validation) if validation else None

    @property
    def metric_names(self) -> Sequence[str]:
        with_references = REFERENCE_METRICS if self._has_references else ()
        return [*self._stage_metric_names, *with_references, *REFERENCE_FREE_METRICS]

    @property
    def workers(self) -> int:
        """Processes that tag documents for this rank. On a CPU they would take the model's cores."""
        if any(part.kind not in ("spacy", "terms") for part in parse_spec(self.extractor.spec)):
            return 0  # The other taggers run on the device, or are the user's functions.
        if self.args.dataset_num_proc is not None:
            return self.args.dataset_num_proc
        if (multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) != "fork":
            return 0  # A spawned process runs the user's script again, unless the script guards against that.
        cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return 0 if self.args.device.type == "cpu" else max(0, min(_MOST_WORKERS, cores - 2))

    def new_model(self, given: Model | None) -> SpanCopyModel:
        if given is None and self._in_memory:
            raise ErosError("each trial needs a new model. Pass the model's name, or model_init.")
        model = self._starting_model(given)
        model.settings = replace(model.settings, extractor=self.extractor.spec)
        return model

    def predict(self, trainer: Any, model: SpanCopyModel, rows: Rows | None, **decoding: Any) -> PredictionOutput:
        known = [option.name for option in fields(Decoding)]
        refuse_arguments("decoding", decoding, allowed=known, advice=f"Use {', '.join(known)}.")
        generation = Decoding(**decoding).applied_to(model)
        size = self.args.per_device_eval_batch_size
        prepared, has_all_columns = self._rows_to_predict(trainer.eval_dataset if rows is None else rows)
        mine = distributed.shard(len(prepared))
        own = list[tuple[Sample, Scores]]()
        with distributed.alone():
            for group in in_groups(len(mine), size):
                with autocast(self.args):
                    done = DecodingLoop(model, self.extractor, [prepared[at] for at in mine[group]], generation).run(
                        size
                    )
                scores = score_examples([c.row.example for c in done], [c.summary for c in done], self.extractor)
                plain = [Sample.of(completion, model.vocabulary) for completion in done]
                own += zip(self._scored(trainer, done) or plain if has_all_columns else plain, scores, strict=True)
                for _ in range(math.ceil(len(done) / size)):
                    trainer.notify("on_prediction_step")
        samples, row_scores = zip(*distributed.gather_list(own), strict=True)
        means = self._stage_scores(trainer, model, prepared, samples) if has_all_columns else {}
        means |= aggregate(row_scores)
        means["unfinished_summaries"] = cut = sum(sample.summary.truncated for sample in samples)
        if 2 * cut > len(samples):
            log.warning(f"{cut} of {len(samples)} summaries hit the limit. If that lasts, raise max_target_length.")
        if trainer.is_running and rows is None:
            self.add_samples(trainer.state, "validation", samples, row_scores)
            log.info(f"sample: {' '.join(samples[0].summary.split()):.300}")
        return PredictionOutput(*_token_arrays(samples, model.vocabulary), means)

    def add_samples(
        self, state: TrainerState, split: str, samples: Sequence[Sample], scores: Sequence[Scores] = ()
    ) -> None:
        """Append them to `samples.jsonl`: all of a validation, which has `scores`, and else the first few."""
        rows = [
            {"step": state.global_step, "split": split, "id": sample.id, **sample.summary.to_dict()}
            | {"reference": sample.reference, **sample.columns}
            | ({"row": at, "scores": scores[at]} if scores else {})
            | {"document": sample.document}
            for at, sample in enumerate(samples if scores else samples[:SAMPLES_PER_LOG])
        ]
        if distributed.is_main_process():
            records.add_samples(Path(self.args.output_dir), rows)

    def forecast(self, trainer: Any, model: SpanCopyModel, forecast: Forecast) -> Forecast:
        rows = self.train_dataset
        limits = {"source": self.args.max_source_length}
        if rows[0].target is not None:
            limits["target"] = self.args.max_target_length
        cut = {
            f"max_{part}_length {limit}": rows.truncation(part, Truncation(part)).cut for part, limit in limits.items()
        }
        return replace(forecast, rows=len(rows), cut=cut)

    def subfolders(self) -> list[str]:
        return subfolders(self.model)

    def write_model(self, model: SpanCopyModel, folder: Path, is_checkpoint: bool) -> None:
        """A chat model's adapter is merged, so that any program can load it, but stays apart in a checkpoint."""
        if is_checkpoint or not (model.backbone.is_chat and has_adapter(model)):
            save_model(model, folder)
            return
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch:
            save_model(model, Path(scratch))
            # On the CPU, and unless told otherwise in fp32: in bf16 a small update would round to nothing.
            merged = load_model(scratch, self.args.dtype or "float32", device_map="cpu")
            merge_adapter(merged)
            save_model(merged, folder)

    def load_weights(self, model: SpanCopyModel, folder: Path) -> None:
        load_weights(model, folder)

    def card(self, is_checkpoint: bool) -> records.Card:
        model = self.model
        is_chat = model.backbone.is_chat
        only_with_eros = bool(model.settings.picker) if is_chat and not is_checkpoint else needs_eros(model)
        return records.Card(
            title="A summarizer trained by {stage}",
            task="text-generation" if is_chat else "summarization",
            usage=usage(model, only_with_eros),
            facts={
                "Copy head": model.settings.copy_head,
                "Trained with LoRA": "yes" if has_adapter(model) else "no",
                "Reads picked sentences": "yes" if model.settings.picker else "no",
                "Tokens read of a document": model.settings.max_source_length,
                "Most tokens in a summary": model.max_target_length,
            },
            caveat="A summary can still name an entity that its source lacks, or give a real one the wrong role.",
        )

    @property
    def _stage_metric_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _prepare(self, examples: Examples) -> PreparedDataset:
        raise NotImplementedError

    def _stage_scores(
        self, trainer: Any, model: SpanCopyModel, rows: Sequence[Prepared], samples: Sequence[Sample]
    ) -> Scores:
        """What the stage optimizes, on rows that have all the columns that training needs."""
        raise NotImplementedError

    def _scored(self, trainer: Any, completions: Sequence[Completion]) -> list[Sample] | None:
        """Samples with the stage's own columns, if it has any."""
        return None

    def _adapt(self, model: SpanCopyModel) -> None:
        """What the stage changes in the model before the weights to train are chosen."""

    def _starting_model(self, given: Model | None) -> SpanCopyModel:
        model = starting_model(self.args, given, self._tokenizer, self._peft_config is not None)
        self._adapt(model)
        settle_encoder(self.args, model)
        for name in model.backbone.unused_modules():  # Or other ranks would wait for their gradients.
            model.backbone.pretrained.get_submodule(name).requires_grad_(False)
        if config := self._peft_config or lora_config(self.args):
            add_adapter(model, config, decoder_only=self.args.freeze_encoder)
        if self.args.freeze_encoder:
            model.backbone.freeze_encoder(self.args.encoder_cache_gb)
        return model

    def _preparation(self, **options: Any) -> Preparation:
        return Preparation(self.extractor, self.model.vocabulary, self.model.reading, **options)

    def _rows_to_predict(self, rows: Any) -> tuple[PreparedDataset, bool]:
        """They, and whether they have all the columns that training needs."""
        if isinstance(rows, PreparedDataset):
            return rows, True
        table = table_of(rows, "the given rows")
        complete = not self._why_references or bool(self.args.columns.match("summary", table.header))
        return self._prepare(examples_of(self.args, table, self._why_references if complete else "")), complete


def examples_of(args: Any, table: Table, why_references: str) -> Examples:
    try:
        args.columns.find("summary", table.header, table.source, required=bool(why_references))
    except ErosError as error:
        raise ErosError(f"{error} {why_references}".strip()) from None
    roles: dict[str, Any] = {"need" if why_references else "optional": ["summary"]}
    return Examples(table, args.columns, **roles, skip_blank_rows=args.skip_blank_rows)


def _token_arrays(samples: Sequence[Sample], vocabulary: Vocabulary) -> tuple[Any, Any]:
    """Predictions padded with the pad token, and labels, if there are references, with −100."""

    def array(rows: Iterable[list[int]], padding: int) -> Any:
        ids = padded(list(rows)).numpy()
        return np.where(ids == PAD, padding, ids)

    labels = array((vocabulary.tokenize(sample.reference or "")[0] + [vocabulary.end_id] for sample in samples), -100)
    predictions = array((sample.token_ids for sample in samples), vocabulary.tokenizer.pad_token_id)
    return predictions, labels if any(sample.reference for sample in samples) else None
