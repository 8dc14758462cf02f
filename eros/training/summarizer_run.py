"""What SFT and PPO share: the starting model, the examples, and validation by generation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from peft import LoraConfig, PeftModel
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, TrainerCallback, set_seed

from eros import distributed
from eros.data.casing import warn_if_lower_cased
from eros.data.examples import Examples
from eros.data.preparation import Prepared
from eros.data.tables import Table
from eros.evaluation.metrics import REFERENCE_FREE_METRICS, REFERENCE_METRICS, Scores, aggregate
from eros.evaluation.scoring import score_examples
from eros.extraction.errors import ErosError
from eros.extraction.loading import load_extractor
from eros.generation.options import Decoding
from eros.generation.summary import Summary
from eros.generation.writing import Completion, in_groups, write_summaries
from eros.model.loading import load_model, load_weights, set_reading, wrap
from eros.model.lora import add_adapter, has_adapter, merge_adapter
from eros.model.saving import save_model
from eros.model.spancopy import SpanCopyModel
from eros.terminal import log
from eros.training import records
from eros.training.data import stored_rows
from eros.training.engines.ddp import Engine
from eros.training.inputs import Rows, lora_config
from eros.training.run import Run
from eros.training.summarizer_config import SummarizerConfig

Model: TypeAlias = str | Path | PreTrainedModel | SpanCopyModel

SAMPLES_PER_LOG = 4
_SHOWN = ("eval_rougeL", "eval_src_p", "eval_sum_r", "eval_entities_per_summary", "eval_words_per_summary")

More = Callable[[Sequence[Completion]], Mapping[str, Sequence[Any]]]


@dataclass(frozen=True)
class Sample:
    """A summary without its document, small enough to keep and to send."""

    id: str | int
    summary: Summary
    reference: str | None
    columns: dict[str, Any]


def samples_of(written: Sequence[Completion], columns: Mapping[str, Sequence[Any]]) -> list[Sample]:
    cells = ({name: values[at] for name, values in columns.items() if at < len(values)} for at in range(len(written)))
    return [Sample(w.row.example.id, w.summary, w.row.example.summary, c) for w, c in zip(written, cells, strict=True)]


class SummarizerRun(Run):
    """`why_references` says what needs a summary column, or is None if nothing does."""

    args: SummarizerConfig
    model: SpanCopyModel

    def __init__(
        self,
        stage: str,
        args: SummarizerConfig,
        model: Model | None,
        datasets: tuple[Rows | None, Rows | None],
        tokenizer: PreTrainedTokenizerBase | None,
        why_references: str | None,
    ) -> None:
        super().__init__(stage, args, model, datasets)
        self.why_references = why_references
        self.train_examples = self.examples(self.tables[0])
        self.validation_examples = self.examples(self.tables[1]) if self.tables[1] else None
        self.fingerprints = self.train_examples.fingerprint, getattr(self.validation_examples, "fingerprint", "")
        self.model = _starting_model(self.args, model, tokenizer)
        self.extractor = load_extractor(self.model.settings.extractor, use_kernels=args.use_kernels)
        warn_if_lower_cased(self.train_examples, self.extractor)

    def examples(self, table: Table) -> Examples:
        columns = self.args.columns
        try:
            columns.find("summary", table.header, table.source, required=bool(self.why_references))
        except ErosError as error:
            raise ErosError(f"{error} {self.why_references or ''}".strip()) from None
        need, optional = (["summary"], []) if self.why_references else ([], ["summary"])
        return Examples(table, columns, need, optional=optional, skip_blank_rows=self.args.skip_blank_rows)

    def prepare(
        self, examples: Examples | None, tag_sources: bool, supported_only: bool | None = None
    ) -> Sequence[Prepared]:
        """With `supported_only`, which is the entity penalty's, the rows are labeled too."""
        if not examples:
            return []
        taught = supported_only is not None and examples is self.train_examples
        return stored_rows(examples, self.model, self.extractor, tag_sources, supported_only, by_reference=taught)

    def choose_trained_weights(self, peft_config: LoraConfig | None) -> None:
        """Add the adapter, and freeze the encoder, where asked."""
        if config := peft_config or lora_config(self.args):
            add_adapter(self.model, config, decoder_only=self.args.freeze_encoder)
        if self.args.freeze_encoder:
            self.model.freeze_encoder(self.args.encoder_cache_gb)

    def callbacks(self, shown: Sequence[str]) -> list[TrainerCallback]:
        return super().callbacks([*shown, *_SHOWN])

    def check_best_metric(self, known: Sequence[str]) -> None:
        has_references = any(example.summary for example in self.validation_examples or ())
        super().check_best_metric([*known, *(REFERENCE_METRICS if has_references else ()), *REFERENCE_FREE_METRICS])

    def begin(self, checkpoint: Path | None) -> None:
        args, settings = self.args, self.model.settings
        args.max_source_length, args.extractor = settings.max_source_length, settings.extractor
        args.max_target_length = self.model.max_target_length
        super().begin(checkpoint)

    def validate(self, rows: Sequence[Prepared], engine: Engine, more: More) -> tuple[list[Sample], Scores]:
        """Decode as the saved model will, each rank its share. Returns all the rows in order, and the means.

        `more` gives further columns for some summaries.
        """
        if not rows:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        model, size, mine = self.model, self.args.per_device_eval_batch_size, distributed.shard(len(rows))
        found: list[tuple[Sample, Scores]] = []
        with engine.whole(), distributed.synchronized_errors(), self.signals.abandonable():
            for group in in_groups(len(mine), size):
                with engine.autocast():
                    written = write_summaries(
                        model, self.extractor, [rows[at] for at in mine[group]], model.generation_config, size
                    )
                scores = score_examples([w.row.example for w in written], [w.summary for w in written], self.extractor)
                found += zip(samples_of(written, more(written)), scores, strict=True)
        samples, every_score = zip(*(pair for part in distributed.gather_object(found) for pair in part), strict=True)
        return list(samples), aggregate(every_score) | {
            "unfinished_summaries": sum(s.summary.truncated for s in samples)
        }

    def add_samples(self, step: int, split: str, samples: Sequence[Sample]) -> None:
        """Append the first few to `samples.jsonl`, while a run is under way."""
        if not self.keep_best.training or not distributed.is_main_process():
            return
        rows = [
            {"step": step, "split": split, "id": s.id, **s.summary.to_dict(), "reference": s.reference, **s.columns}
            for s in samples[:SAMPLES_PER_LOG]
        ]
        records.add_samples(self.folder, rows)
        if split == "validation":
            log.info(f"sample: {' '.join(samples[0].summary.split()):.300}")

    def write_model(self, folder: Path) -> None:
        save_model(self.model, folder)

    def load_weights(self, folder: Path) -> None:
        load_weights(self.model, folder)

    def card(self) -> records.Card:
        model = self.model
        return records.Card(
            title=f"A summarizer trained by {self.stage}",
            task="summarization",
            usage='```python\nfrom eros import Summarizer\n\nSummarizer.from_pretrained("FOLDER_OR_NAME")(texts)\n```',
            facts={
                "Copy head": model.settings.copy_head,
                "Trained with LoRA": "yes" if has_adapter(model) else "no",
                "Reads picked sentences": "yes" if model.settings.picker else "no",
                "Tokens read of a document": model.settings.max_source_length,
                "Most tokens in a summary": model.max_target_length,
            },
            caveat="Load the folder with eros: transformers alone leaves out the copy head. A summary can still name "
            "an entity that its source lacks, or give a real one the wrong role.",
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
        model = load_model(args.model_name_or_path, tokenizer=tokenizer)
    model.thaw_encoder()
    merge_adapter(model)
    set_reading(model, args.max_source_length, args.extractor)
    decoding = Decoding(
        num_beams=args.generation_num_beams,
        no_repeat_ngram_size=args.generation_no_repeat_ngram_size,
        length_penalty=args.generation_length_penalty,
        min_target_length=args.generation_min_length,
        max_target_length=args.max_target_length,
    )
    # Training teaches the model when to stop. A minimum from its earlier data would overrule that.
    model.generation_config.min_new_tokens = None
    model.backbone.generation_config = decoding.applied_to(model)
    return model
