"""What SFT and PPO share: set-up, validation by generation, and the start and end of a run."""

import math
import time
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import torch
from transformers import IntervalStrategy, PreTrainedTokenizerBase, TrainerCallback, TrainerState
from transformers.integrations import get_reporting_integration_callbacks

from eros.data.examples import Example
from eros.data.preparation import Prepared, prepare
from eros.data.tables import table_of
from eros.evaluation.metrics import REFERENCE_FREE_METRICS, REFERENCE_METRICS, Scores, summarise
from eros.evaluation.scoring import score_examples
from eros.inference.writing import Written, write_summaries
from eros.model.saving import save_model
from eros.terminal import log
from eros.training import records
from eros.training.callbacks import KeepBest, MetricsFile, Progress, best_metric_name, validations
from eros.training.config import RunConfig
from eros.training.inputs import Model, Rows, checked_examples, read_examples, starting_model
from eros.training.run_folder import check_output_dir, claim_output_dir, files_to_replace, find_checkpoint
from extraction.errors import ErosError, first_line
from extraction.loading import load_extractor

SAMPLES_PER_LOG = 4
_SHOWN = ("eval_rougeL", "eval_src_p", "eval_sum_r", "eval_entities_per_summary", "eval_words_per_summary")


class Run:
    """Reads and checks everything that a trainer is given. `args` is a copy, with its open options resolved.

    `why_references` says what needs a summary column, or is None if nothing does.
    """

    def __init__(
        self,
        stage: str,
        args: RunConfig,
        model: Model | None,
        datasets: tuple[Rows | None, Rows | None],
        tokenizer: PreTrainedTokenizerBase | None,
        why_references: str | None,
    ) -> None:
        self.stage, self.args, self.why_references = stage, copy(args), why_references
        args, self.folder = self.args, Path(args.output_dir)
        if isinstance(model, str | Path):
            args.model_name_or_path = str(model)
        elif model is not None:
            args.model_name_or_path = str(getattr(model, "backbone", model).name_or_path or "a model in memory")
        _check_launch(args)
        check_output_dir(args, model_is_read=isinstance(model, str | Path | None))
        self.train_examples = read_examples(args, datasets[0], "train", why_references)
        self.validation_examples = read_examples(args, datasets[1], "validation", why_references)
        self._resolve_validation()
        self.model = starting_model(args, model, tokenizer)
        self.extractor = load_extractor(self.model.settings.extractor)
        self.keep_best = KeepBest()

    def examples(self, rows: Rows) -> list[Example]:
        return checked_examples(self.args, table_of(rows, "eval_dataset"), self.why_references)

    def prepare(self, examples: Sequence[Example], tag_sources: bool) -> list[Prepared]:
        return prepare(examples, self.extractor, self.model.vocabulary, self.model.reading, tag_sources)

    def callbacks(self, shown: Sequence[str]) -> list[TrainerCallback]:
        return [MetricsFile(), self.keep_best, Progress([*shown, *_SHOWN])]

    def check_best_metric(self, stage_metrics: Sequence[str]) -> None:
        has_references = any(example.summary for example in self.validation_examples)
        known = [*stage_metrics, *(REFERENCE_METRICS if has_references else ()), *REFERENCE_FREE_METRICS]
        if self.validation_examples and best_metric_name(self.args).removeprefix("eval_") not in known:
            raise ErosError(
                f"metric_for_best_model is {self.args.metric_for_best_model!r}. Set it to one of {', '.join(known)}."
            )

    def checkpoint_to_resume(self, wanted: str | Path | bool | None) -> Path | None:
        """Also refuses an `output_dir` that holds another run."""
        checkpoint = find_checkpoint(self.args, self.args.resume_from_checkpoint if wanted is None else wanted)
        files_to_replace(self.args, checkpoint)
        return checkpoint

    def begin(self, checkpoint: Path | None) -> None:
        args, model = self.args, self.model
        args.max_source_length, args.max_target_length = (
            model.settings.max_source_length,
            model.max_target_length,
        )
        args.extractor = model.settings.extractor
        claim_output_dir(args, checkpoint)
        records.write_config(self.folder, args)
        self.keep_best.resumed_from = checkpoint
        if checkpoint:
            args.eval_on_start = False
            records.drop_samples_after(self.folder, read_state(checkpoint).global_step)
        sizes = [(weights.numel(), weights.requires_grad) for weights in model.parameters()]
        trained, total = sum(size for size, learns in sizes if learns), sum(size for size, _ in sizes)
        where = f"{torch.get_num_threads()} CPU threads" if args.device.type == "cpu" else args.device
        log.info(
            f"{self.stage} on {len(self.train_examples)} rows, on {where}: "
            f"{trained / 1e6:.1f}M of {total / 1e6:.1f}M weights are trained."
        )
        self.started = time.monotonic()

    def validate(self, rows: Sequence[Prepared]) -> tuple[list[Written], Scores]:
        """Decode as the saved model will."""
        if not rows:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        model, size = self.model, self.args.per_device_eval_batch_size
        written = list(write_summaries(model, self.extractor, rows, model.generation_config, size))
        scores = summarise(score_examples([row.example for row in rows], [w.summary for w in written], self.extractor))
        return written, scores | {"unfinished_summaries": sum(item.summary.truncated for item in written)}

    def add_samples(
        self, step: int, split: str, written: Sequence[Written], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        """Append the first few to `samples.jsonl`, while a run is under way."""
        if not self.keep_best.training:
            return
        samples = [
            {"step": step, "split": split, "id": item.row.example.id, **item.summary.to_dict()}
            | {"reference": item.row.example.summary}
            | {name: values[at] for name, values in columns.items() if at < len(values)}
            for at, item in enumerate(written[:SAMPLES_PER_LOG])
        ]
        records.add_samples(self.folder, samples)
        if split == "validation":
            log.info(f"sample: {' '.join(written[0].summary.split()):.300}")

    def best_checkpoint(self, state: TrainerState) -> Path | None:
        """The checkpoint to go back to at the end, unless the last step is the one to keep."""
        wanted = self.args.load_best_model_at_end and state.best_global_step not in (None, state.global_step)
        return Path(state.best_model_checkpoint) if wanted else None

    def save(self, folder: Path, state: TrainerState) -> None:
        scores = validations(state).get(self._step_of_weights(state), {})
        save_model(self.model, folder)
        records.write_config(folder, self.args)
        records.write_card(folder, self.model, self.args, self.stage, scores)

    def finish(self, state: TrainerState) -> dict[str, Any]:
        """Save the model as it stands. Returns what `eval_results.json` holds."""
        step, history = self._step_of_weights(state), validations(state)
        results = {"step": step, "start": history.get(0), "saved": history.get(step)}
        self.save(self.folder, state)
        if history:
            records.write_results(self.folder, results)
        minutes = (time.monotonic() - self.started) / 60
        log.info(f"Saved the model of step {step} in {self.folder}, after {minutes:.1f} minutes of training.")
        return results

    def _step_of_weights(self, state: TrainerState) -> int:
        went_back = not self.keep_best.training and self.best_checkpoint(state)
        return state.best_global_step if went_back else state.global_step

    def _resolve_validation(self) -> None:
        args = self.args
        args.eval_strategy = IntervalStrategy(args.eval_strategy or ("steps" if self.validation_examples else "no"))
        if not self.validation_examples:
            args.eval_on_start = False
            if args.eval_strategy != "no":
                raise ErosError("eval_strategy needs validation data. Give validation_file, or leave it out.")
        if args.eval_strategy == "no" and (args.early_stopping_patience or args.save_strategy == "best"):
            name = "early_stopping_patience" if args.early_stopping_patience else "save_strategy best"
            log.warning(f"{name} has no effect without validation. Give validation_file.")


def read_state(checkpoint: Path) -> TrainerState:
    path = checkpoint / "trainer_state.json"
    try:
        return TrainerState.load_from_json(str(path))
    except (ValueError, TypeError) as error:
        raise ErosError(f"{path}: it is damaged ({first_line(error)}). Resume from an earlier checkpoint.") from error


def prefixed(scores: Scores, prefix: str) -> tuple[dict[str, float], dict[str, float]]:
    """The scores to log, which leave out those that no row has; and all of them, with NaN for those."""
    complete = {f"{prefix}_{name}": math.nan if value is None else value for name, value in scores.items()}
    return {name: value for name, value in complete.items() if not math.isnan(value)}, complete


def _check_launch(args: RunConfig) -> None:
    if args.world_size > 1:
        raise ErosError("eros trains in one process. Launch it with `accelerate launch --num_processes 1`.")
    args._n_gpu = min(args.n_gpu, 1)  # Or Trainer would spread a batch over every GPU, by DataParallel.
    try:
        for tracker in get_reporting_integration_callbacks(args.report_to):
            tracker()
    except (ValueError, RuntimeError, ImportError) as error:
        raise ErosError(f"report_to: {first_line(error)}.") from error
