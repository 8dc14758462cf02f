"""What the trainers of summarizers share: the starting model, the prepared rows, and evaluation by generation."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, TypeAlias

import numpy as np
from joblib import cpu_count
from peft import LoraConfig, PeftModel
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, set_seed
from transformers.trainer_utils import PredictionOutput

from eros import distributed
from eros.data.batches import PAD, padded
from eros.data.examples import Examples
from eros.data.lost_letters import warn_of_lost_letters
from eros.data.preparation import Prepared, Truncation
from eros.data.prepared_dataset import PreparedDataset, prepare_dataset
from eros.data.tables import Table, table_of
from eros.data.tagger_fit import ROWS_LOOKED_AT, warn_if_tagger_unfit
from eros.data.tagging_ahead import TaggingAhead
from eros.evaluation.metrics import REFERENCE_FREE_METRICS, REFERENCE_METRICS, Scores, aggregate
from eros.evaluation.row_scores import score_examples
from eros.generation.loop import DecodingLoop, in_groups
from eros.generation.options import Decoding
from eros.generation.summary import Completion, Summary
from eros.model.loader import load_model, load_weights, set_extractor, set_reading, wrap
from eros.model.lora import add_adapter, has_adapter, merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import needs_eros, save_model, subfolders
from eros.terminal import log
from eros.training import cards, records
from eros.training.dry_run import Forecast
from eros.training.inputs import Rows, lora_config
from eros.training.strict import refuse_arguments
from eros.training.summarizer_config import SummarizerConfig
from eros.training.trainer import LoopTrainer
from eros_extraction.errors import ErosError

Model: TypeAlias = str | Path | PreTrainedModel | SpanCopyModel

SAMPLES_PER_LOG = 4
_MOST_WORKERS = 8
SHOWN = ("eval_rougeL", "eval_src_p", "eval_sum_r", "eval_entities_per_summary", "eval_words_per_summary")


@dataclass(frozen=True)
class Sample:
    """A summary without its document, small enough to keep and to send between ranks."""

    id: str | int
    summary: Summary
    token_ids: list[int]
    reference: str | None
    columns: dict[str, Any]
    credit: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """For a reward that says so, the actions that earned parts of it."""


class SummarizerTrainer(LoopTrainer):
    args: SummarizerConfig
    model: SpanCopyModel
    _for_chat: ClassVar[str]
    """The subclass that hands the steps to TRL. It is named and not imported, since TRL takes seconds to load."""

    def evaluate(
        self,
        eval_dataset: Rows | None = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        **decoding: Any,
    ) -> dict[str, float]:
        """The loss or the rewards, and the scores of `eros evaluate`, on `eval_dataset` or the validation data.

        `decoding` is as for `Summarizer`. Without it, the model decodes as it will once saved.
        """
        samples, scores = self._generate_and_score(eval_dataset, "eval_dataset", decoding)
        metrics = self._report(scores, metric_key_prefix)
        self._add_samples("validation", samples)
        return metrics

    def predict(
        self, test_dataset: Rows, ignore_keys: Any = None, metric_key_prefix: str = "test", **decoding: Any
    ) -> PredictionOutput:
        """The token ids of each summary and reference, as `Seq2SeqTrainer` gives them, and the scores of `evaluate`."""
        samples, scores = self._generate_and_score(test_dataset, "test_dataset", decoding)
        return PredictionOutput(*self._token_arrays(samples), self._report(scores, metric_key_prefix, "on_predict"))

    def _prepare(self, examples: Examples) -> PreparedDataset:
        raise NotImplementedError

    def _prepare_for_training(self, examples: Examples) -> Any:
        return self._prepare(examples)

    def _validation_samples(self, completions: Sequence[Completion]) -> list[Sample]:
        return self._samples(completions)

    def _stage_scores(self, rows: Sequence[Prepared], samples: Sequence[Sample]) -> Scores:
        """What the stage optimizes, on rows that have all the columns that training needs."""
        raise NotImplementedError

    def _load_start(self, model: Model | None, tokenizer: PreTrainedTokenizerBase | None, why_references: str) -> None:
        """Check the examples, and load the model and its extractor. `why_references` is empty if none are needed."""
        self._why_references, args = why_references, self.args
        self._train_examples = self._examples(self._train_table, why_references)
        self._eval_examples = self._examples(self._eval_table, why_references) if self._eval_table else None
        self._fingerprints = self._train_examples.fingerprint, getattr(self._eval_examples, "fingerprint", "")
        self.model = _starting_model(args, model, tokenizer)
        if self.model.backbone.is_chat:  # Only now is the family known. A user's subclass keeps its overrides.
            ours, own = resolve_name(self._for_chat), type(self)
            self.__class__ = ours if issubclass(ours, own) else type(own.__name__, (own, ours), {})
        self._adapt_to_family()
        self._extractor = set_extractor(self.model, args.extractor, args.use_kernels, str(args.device))
        args.max_source_length, args.extractor = self.model.settings.max_source_length, self._extractor.spec
        warn_if_tagger_unfit(self._train_examples, self._extractor)
        warn_of_lost_letters(islice(self._train_examples, ROWS_LOOKED_AT), self.model.vocabulary)

    def _adapt_to_family(self) -> None:
        """Refuse the options that mean nothing for the model's family, and set the defaults that depend on it."""
        if name := next(iter(self.args.trl_options or ()), None):
            raise ErosError(f"{name} is an option of TRL, which trains only chat models. Leave it out for this one.")

    def _examples(self, table: Table, why_references: str) -> Examples:
        try:
            self.args.columns.find("summary", table.header, table.source, required=bool(why_references))
        except ErosError as error:
            raise ErosError(f"{error} {why_references}".strip()) from None
        need, optional = (["summary"], []) if why_references else ([], ["summary"])
        return Examples(table, self.args.columns, need, optional=optional, skip_blank_rows=self.args.skip_blank_rows)

    @property
    def _workers(self) -> int:
        """Processes that tag documents for this rank. On a CPU they would take the model's cores."""
        if self.args.dataset_num_proc is not None:
            return self.args.dataset_num_proc
        cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return 0 if self.args.device.type == "cpu" else max(0, min(_MOST_WORKERS, cores - 2))

    def _prepare_rows(self, examples: Examples, **options: Any) -> PreparedDataset:
        with TaggingAhead(self._extractor, self._workers) as ahead:
            tools = self._extractor, self.model.vocabulary, self.model.reading
            rows = prepare_dataset(examples, *tools, tag_ahead=ahead, **options)
        rows.truncation("source", Truncation.of_documents(self.model.reading)).report()
        return rows

    def _forecast(self, forecast: Forecast) -> Forecast:
        limits = {"source": self.args.max_source_length, "target": self.args.max_target_length}
        rows, parts = self._train_rows, ["source"] + ["target"] * (self._train_rows[0].target is not None)
        cut = {f"max_{part}_length {limits[part]}": rows.truncation(part, Truncation(part)).cut for part in parts}
        return replace(forecast, rows=len(rows), cut=cut)

    def _datasets(self) -> dict[str, Any]:
        """The arguments of `Trainer` that hold data."""
        self.args.max_target_length = self.model.max_target_length
        self._train_rows = self._prepare_for_training(self._train_examples)
        return {
            "train_dataset": self._train_rows,
            "eval_dataset": self._prepare(self._eval_examples) if self._eval_examples else None,
            "processing_class": self.model.vocabulary.tokenizer,
        }

    def _choose_trained_weights(self, peft_config: LoraConfig | None) -> None:
        if config := peft_config or lora_config(self.args):
            add_adapter(self.model, config, decoder_only=self.args.freeze_encoder)
        if self.args.freeze_encoder:
            self.model.backbone.freeze_encoder(self.args.encoder_cache_gb)

    def _check_best_metric(self, known: Sequence[str]) -> None:
        has_references = any(example.summary for example in self._eval_examples or ())
        super()._check_best_metric([*known, *(REFERENCE_METRICS if has_references else ()), *REFERENCE_FREE_METRICS])

    def _generate_and_score(
        self, data: Rows | None, name: str, decoding: dict[str, Any]
    ) -> tuple[list[Sample], Scores]:
        """Each rank decodes its share. Returns all the rows in order, and the means."""
        known = [option.name for option in fields(Decoding)]
        refuse_arguments("decoding", {k: v for k, v in decoding.items() if k not in known}, f"Use {', '.join(known)}.")
        generation, size = Decoding(**decoding).applied_to(self.model), self.args.per_device_eval_batch_size
        rows, complete = self.eval_dataset if data is None else data, True
        if rows is None:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        if not isinstance(rows, PreparedDataset):
            table = table_of(rows, name)
            complete = not self._why_references or bool(self.args.columns.match("summary", table.header))
            rows = self._prepare(self._examples(table, self._why_references * complete))
        mine, found = distributed.shard(len(rows)), list[tuple[Sample, Scores]]()
        with self._engine.gathered_parameters(), distributed.synchronized_errors(), self._signals.abandonable():
            for group in in_groups(len(mine), size):
                with self._engine.autocast():
                    done = DecodingLoop(self.model, self._extractor, [rows[at] for at in mine[group]], generation).run(
                        size
                    )
                scores = score_examples([c.row.example for c in done], [c.summary for c in done], self._extractor)
                found += zip(self._validation_samples(done) if complete else self._samples(done), scores, strict=True)
                for _ in range(math.ceil(len(done) / size)):
                    self._notify("on_prediction_step")
        samples, row_scores = zip(*(pair for part in distributed.gather_object(found) for pair in part), strict=True)
        means = (self._stage_scores(rows, samples) if complete else {}) | aggregate(row_scores)
        means["unfinished_summaries"] = cut = sum(sample.summary.truncated for sample in samples)
        if 2 * cut > len(samples):
            log.warning(f"{cut} of {len(samples)} summaries hit the limit. If that lasts, raise max_target_length.")
        return list(samples), means | (self._user_metrics(*self._token_arrays(samples)) if self.compute_metrics else {})

    def _samples(self, completions: Sequence[Completion]) -> list[Sample]:
        samples = []
        for done in completions:
            example, ids = done.row.example, self.model.vocabulary.expand(done.actions, done.row.source.names)
            samples.append(Sample(example.id, done.summary, ids, example.summary, {}))
        return samples

    def _token_arrays(self, samples: Sequence[Sample]) -> tuple[Any, Any]:
        """Predictions padded with the pad token, and labels, if there are references, with −100."""

        def array(rows: Iterable[list[int]], padding: int) -> Any:
            ids = padded(list(rows)).numpy()
            return np.where(ids == PAD, padding, ids)

        words = self.model.vocabulary
        labels = array((words.tokenize(sample.reference or "")[0] + [words.end_id] for sample in samples), -100)
        predictions = array((sample.token_ids for sample in samples), words.tokenizer.pad_token_id)
        return predictions, labels if any(sample.reference for sample in samples) else None

    def _add_samples(self, split: str, samples: Sequence[Sample]) -> None:
        """Append the first few to `samples.jsonl`, while a run is under way."""
        if not self._keep_best.training or not distributed.is_main_process():
            return
        about = {"step": self.state.global_step, "split": split}
        rows = (about | {"id": s.id, **s.summary.to_dict(), "reference": s.reference, **s.columns} for s in samples)
        records.add_samples(Path(self.args.output_dir), islice(rows, SAMPLES_PER_LOG))
        if split == "validation":
            log.info(f"sample: {' '.join(samples[0].summary.split()):.300}")

    def _write_model(self, folder: Path) -> None:
        save_model(self.model, folder)

    def _subfolders(self) -> list[str]:
        return subfolders(self.model)

    def _load_weights(self, folder: Path) -> None:
        load_weights(self.model, folder)

    def _card(self) -> records.Card:
        model = self.model
        return records.Card(
            title=f"A summarizer trained by {self._stage}",
            task="summarization",
            usage=cards.usage(model, needs_eros(model)),
            facts={
                "Copy head": model.settings.copy_head,
                "Trained with LoRA": "yes" if has_adapter(model) else "no",
                "Reads picked sentences": "yes" if model.settings.picker else "no",
                "Tokens read of a document": model.settings.max_source_length,
                "Most tokens in a summary": model.max_target_length,
            },
            caveat="A summary can still name an entity that its source lacks, or give a real one the wrong role.",
        )


def _starting_model(
    args: SummarizerConfig, given: Model | None, tokenizer: PreTrainedTokenizerBase | None
) -> SpanCopyModel:
    """The model with any earlier adapter merged, set to read and write as `args` say."""
    set_seed(args.seed)
    if isinstance(given, PeftModel):
        raise ErosError("model: it has an adapter already. Pass the plain model, with peft_config or use_peft.")
    if isinstance(given, SpanCopyModel):
        model = given
    elif isinstance(given, PreTrainedModel):
        if tokenizer is None and not given.name_or_path:
            raise ErosError("model: it has no name to find a tokenizer by. Pass one as processing_class.")
        model = wrap(given, tokenizer or AutoTokenizer.from_pretrained(given.name_or_path))
    else:
        model = load_model(args.model_name_or_path, tokenizer=tokenizer, revision=args.model_revision)
    model.backbone.unfreeze_encoder()
    merge_adapter(model)
    set_reading(model, args.max_source_length, args.prompt)
    decoding = Decoding(
        num_beams=args.generation_num_beams,
        no_repeat_ngram_size=args.generation_no_repeat_ngram_size,
        length_penalty=args.generation_length_penalty,
        min_target_length=args.generation_min_length,
        max_target_length=args.max_target_length,
    )
    # Training teaches the model when to stop. A minimum from its earlier data would overrule that.
    model.generation_config.min_new_tokens = None
    model.backbone.pretrained.generation_config = decoding.applied_to(model)
    return model
