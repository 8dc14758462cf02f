"""Validates a summarizer by generation, in every stage and for both families."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from transformers import GenerationConfig, TrainerState
from transformers.trainer_utils import EvalPrediction, PredictionOutput

from eros import distributed
from eros.data.batches import PAD, padded
from eros.data.examples import Example
from eros.data.preparation import Prepared
from eros.data.prepared_dataset import PreparedDataset
from eros.data.tables import table_of
from eros.data.vocabulary import Vocabulary
from eros.evaluation.metrics import Scores, aggregate, mean
from eros.evaluation.row_scores import score_examples
from eros.generation.loop import DecodingLoop, in_groups
from eros.generation.options import Decoding
from eros.generation.summary import Summary
from eros.limits import refuse_arguments
from eros.model.lineage import sampled_rows
from eros.model.spancopy import SpanCopyModel
from eros.terminal import log
from eros.training import records
from eros.training.rewards import Sample, reward_columns, score_completions
from eros.training.setup import Rows, Setup, examples_of, prepare_rows
from eros_extraction.errors import ErosError
from eros_rewards.checks.degeneration import find_hedge

SHOWN = ("eval_rougeL", "eval_supported_claims", "eval_src_p", "eval_entities_per_summary", "eval_words_per_summary")

ValidationLoss = Callable[[SpanCopyModel, Sequence[Prepared]], float]


@dataclass(frozen=True)
class Validation:
    """Summarizes and scores rows, a share on each rank."""

    setup: Setup
    state: TrainerState
    notify: Callable[[str], None]
    is_in_run: bool
    """Whether this is one of a run's validations, which take the sample and add their summaries to `samples.jsonl`."""

    def __call__(
        self, model: SpanCopyModel, rows: Any, options: dict[str, Any], loss: ValidationLoss | None
    ) -> PredictionOutput:
        known = [option.name for option in fields(Decoding)]
        refuse_arguments("decoding", options, allowed=known, advice=f"Use {', '.join(known)}.")
        prepared, has_all_columns = _prepared(self.setup, rows)
        if self.is_in_run and self.setup.sample_size:
            prepared = [prepared[at] for at in sampled_rows(prepared.dataset["document"], self.setup.sample_size)]
        is_rewarded = has_all_columns and bool(self.setup.rewards)
        with distributed.rank_local():
            own = list(self._own_samples(model, prepared, Decoding(**options).applied_to(model), is_rewarded))
        samples, row_scores = zip(*distributed.gather_list(own), strict=True)
        means: Scores = {}
        if is_rewarded:
            means = {name: mean(sample.columns[name] for sample in samples) for name in reward_columns(self.setup)}
        elif loss and has_all_columns:
            means = {"loss": loss(model.eval(), prepared)}
        means |= aggregate(row_scores)
        means["unfinished_summaries"] = cut = sum(sample.summary.truncated for sample in samples)
        if 2 * cut > len(samples):
            log.warning(f"{cut} of {len(samples)} summaries hit the limit. If that lasts, raise max_target_length.")
        if self.is_in_run and distributed.is_main_process():
            lines = (
                samples[at].line(self.state, "validation", row=at, scores=row) for at, row in enumerate(row_scores)
            )
            records.add_samples(Path(self.setup.args.output_dir), lines)
            log.info(f"sample: {' '.join(samples[0].summary.split()):.300}")
        return PredictionOutput(*_token_arrays(samples, model.vocabulary), means)

    def _own_samples(
        self, model: SpanCopyModel, rows: Sequence[Prepared], generation: GenerationConfig, is_rewarded: bool
    ) -> Iterator[tuple[Sample, Scores]]:
        setup = self.setup
        size = setup.args.per_device_eval_batch_size
        mine = distributed.shard(len(rows))
        for group in in_groups(len(mine), size):
            with setup.args.autocast():
                done = DecodingLoop(model, setup.extractor, [rows[at] for at in mine[group]], generation).run(size)
            scores = self._scores([c.row.example for c in done], [c.summary for c in done])
            samples = [Sample.of(completion, model.vocabulary) for completion in done]
            if is_rewarded:  # A reward with a model of its own is sized for the batches of training.
                step = setup.args.per_device_train_batch_size
                batches = (done[at : at + step] for at in range(0, len(done), step))
                samples = [sample for batch in batches for sample in score_completions(setup, batch, self.state)[0]]
            yield from zip(samples, scores, strict=True)
            for _ in range(math.ceil(len(done) / size)):
                self.notify("on_prediction_step")

    def _scores(self, examples: list[Example], summaries: list[Summary]) -> list[Scores]:
        """Return the scores of `eros evaluate`, with those of the claims if there is a checker, and of hedging."""
        documents = [example.document for example in examples]
        if checker := self.setup.checker:
            found = checker.claims(documents, list(map(str, summaries)), [[*summary.entities] for summary in summaries])
            for summary, claims in zip(summaries, found, strict=True):
                summary.claims = claims
        rows = zip(score_examples(examples, summaries, self.setup.extractor), summaries, documents, strict=True)
        return [row | {"hedged_summaries": 100.0 * bool(find_hedge(*texts))} for row, *texts in rows]


def with_metrics(output: PredictionOutput, compute_metrics: Callable[..., Any] | None, prefix: str) -> PredictionOutput:
    """Add the user's metrics to a stage's scores, and give every name the prefix. A score that is None becomes NaN."""
    scores = dict(output.metrics)
    if compute_metrics:
        found = compute_metrics(EvalPrediction(output.predictions, output.label_ids))
        try:
            scores |= {name.removeprefix("eval_"): float(value) for name, value in found.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise ErosError(f"compute_metrics returned {found!r:.80}. Return a dict of numbers.") from error
    metrics = {f"{prefix}_{name}": math.nan if value is None else value for name, value in scores.items()}
    return output._replace(metrics=metrics)


def _prepared(setup: Setup, rows: Rows | PreparedDataset) -> tuple[Any, bool]:
    """Return the prepared rows, and whether they have every column that training needs."""
    if isinstance(rows, PreparedDataset):
        return rows, True
    table = table_of(rows, "the given rows")
    is_complete = not setup.why_references or bool(setup.args.columns.match("summary", table.header))
    examples = examples_of(setup.args, table, setup.why_references if is_complete else "")
    return prepare_rows(setup, examples, setup.preparation), is_complete


def _token_arrays(samples: Sequence[Sample], vocabulary: Vocabulary) -> tuple[Any, Any]:
    """Return the predictions, padded with the pad token, and any references' labels, padded with −100."""

    def array(rows: Iterable[list[int]], padding: int) -> Any:
        ids = padded(list(rows)).numpy()
        return np.where(ids == PAD, padding, ids)

    labels = array((vocabulary.tokenize(sample.reference or "")[0] + [vocabulary.end_id] for sample in samples), -100)
    predictions = array((sample.token_ids for sample in samples), vocabulary.tokenizer.pad_token_id)
    return predictions, labels if any(sample.reference for sample in samples) else None
