"""Runs `eros evaluate`, whose steps `eros compare` takes for each of its systems."""

from argparse import Namespace
from collections.abc import Sequence

from transformers import GenerationConfig

from eros import distributed
from eros.cli.inputs import InputFiles, check_outputs, examples_in, is_table, open_table
from eros.cli.job import exit_unless_main_process, join_processes
from eros.cli.models import extractor_of, load_checker, load_summarizer, model_only_flags, seed_of, wants_checker
from eros.cli.output import emit_figures
from eros.data.examples import Example
from eros.data.tables import writable_format, write_table
from eros.evaluation.metrics import aggregate
from eros.evaluation.row_scores import given_summaries, score_examples
from eros.evaluation.systems import OTHER_FIELDS, SCORE_NAMES, comparison_of, system_of, write_comparison
from eros.generation.options import word_repetition_penalty
from eros.generation.summarizer import Request
from eros.generation.summary import Summary
from eros.terminal import log
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_rewards.plugin import Reward, load_rewards


def evaluate(args: Namespace) -> None:
    _check_flags(args)
    metrics = load_metrics(args.metrics)
    if args.model:
        examples = all_examples(args.file, args)
    else:
        examples = examples_in(open_table(args.file, args), args, need=["prediction"], want=["summary"])
    require_references(metrics, examples, args.file)
    if examples[0].summary is None:
        log.warning(
            f"{args.file} has no reference column, so only the scores that need none are given. "
            "--summary_column names one."
        )
    if args.model:
        extractor, summaries = write_for_scoring(args, examples, extractor_of(args) if args.extractor else None)
    else:
        extractor = extractor_of(args)
        checker = load_checker(args, extractor) if wants_checker(args) else None
        summaries = list(checker.check_examples(examples)) if checker else given_summaries(examples, extractor)
    scores = score_examples(examples, summaries, extractor, args.matching, metrics)
    if args.per_row:
        rows = [
            {"id": example.id, **summary.to_dict(), **row}
            for example, summary, row in zip(examples, summaries, scores, strict=True)
        ]
        write_table(args.per_row, list(dict.fromkeys(name for row in rows for name in row)), rows)
    if args.html:
        system = system_of(args.model or args.file, examples, summaries, scores)
        write_comparison(args.html, [system], comparison_of([system], seed_of(args)))
    failed = {"unfaithful_summaries": sum(not summary.faithful for summary in summaries)} if args.faithful else {}
    emit_figures(aggregate(scores) | failed, args.json)


def _check_flags(args: Namespace) -> None:
    wants_checker(args)
    if args.model and args.prediction_column is not None:
        raise ErosError("--prediction_column has no effect with --model. Leave it out.")
    unused = model_only_flags(args) if args.seed is None or args.html else [*model_only_flags(args), "seed"]
    if unused and not args.model:
        raise ErosError(f"--{unused[0]} has no effect without --model. Leave it out.")
    if args.per_row:
        # A row holds a list, and a spreadsheet would run a summary that begins with "=".
        if args.per_row.suffix.lower() in (".csv", ".tsv"):
            raise ErosError(f"--per-row writes JSON Lines. Name the file {args.per_row.with_suffix('.jsonl')}.")
        writable_format(args.per_row)
    if not args.model and not is_table(args.file):
        raise ErosError(f"{args.file} is no table, so it has no predictions. Write its summary with --model.")
    check_outputs([args.per_row, args.html], [args.file])


def all_examples(name: str, args: Namespace) -> list[Example]:
    """Read the documents that models are scored on, with any references. Raises ErosError unless all can be read."""
    inputs = InputFiles([name], args, want=["summary"], written=args.html)
    if inputs.failures:
        raise ErosError("scores of the other documents alone would mislead. Fix or remove the files named above.")
    return inputs.examples


def load_metrics(specs: Sequence[str]) -> list[Reward]:
    metrics = load_rewards(specs) if specs else []
    for metric in metrics:
        if metric.name in (*SCORE_NAMES, *OTHER_FIELDS):
            raise ErosError(f"--metrics: eros reports {metric.name} itself. Give your function another name.")
        if metric.weight != 1:
            raise ErosError(f"--metrics: {metric.name} has a weight, which only rewards take. Leave it out.")
    return metrics


def require_references(metrics: Sequence[Reward], examples: Sequence[Example], source: str) -> None:
    if needing := [metric.name for metric in metrics if metric.needs_references and examples[0].summary is None]:
        raise ErosError(f"{needing[0]} needs references, and {source} has none. Give --summary_column.")


def write_for_scoring(
    args: Namespace, examples: Sequence[Example], scorer: Extractor | None, sets_decoding: bool = False
) -> tuple[Extractor, list[Summary]]:
    """Summarize the examples, and return the summaries after the extractor that tagged them.

    That extractor is `scorer`, or else the model's own, which the model always uses to copy and rewrite. Of several
    processes, only the main one returns. `sets_decoding` stores this model's decoding options in `args`, for later
    models.
    """
    join_processes(args)
    with distributed.synchronized_errors():
        summarizer, decoding = load_summarizer(args, extractor=None)
        scorer = scorer or summarizer.extractor
        if sets_decoding:
            _set_decoding(args, decoding.applied_to(summarizer.model))
        checker = load_checker(args, scorer) if wants_checker(args) else None
        verifier = checker if args.verify else None
        request = Request(decoding, None, bool(args.faithful), scorer, checker=verifier, candidates=args.candidates)
        mine = [examples[at] for at in distributed.shard(len(examples))]
        summaries = [summary for _, summary in summarizer.summarize_examples(mine, request)]
        summaries = list(checker.check_examples(mine, summaries)) if checker and not verifier else summaries
    summaries = distributed.gather_list(summaries)
    exit_unless_main_process()
    if all(summary.unanswered for summary in summaries):
        raise ErosError(f"{args.model} gave no summary, so there is nothing to score. Check the server.")
    return scorer, summaries


def _set_decoding(args: Namespace, generation: GenerationConfig) -> None:
    """Store the decoding options in `args`. The maximum length stays each model's own, as tokenizers differ."""
    args.num_beams = generation.num_beams or 1
    args.no_repeat_ngram_size = generation.no_repeat_ngram_size or 0
    args.word_repetition_penalty = word_repetition_penalty(generation)
    args.min_target_length = generation.min_new_tokens or 0
    args.do_sample = bool(generation.do_sample)
    if args.num_beams > 1:
        args.length_penalty = 1.0 if generation.length_penalty is None else generation.length_penalty
        args.encoder_repetition_penalty = generation.encoder_repetition_penalty or 1.0
    log.info(
        f"All models decode as {args.model} does, with num_beams {args.num_beams} and no_repeat_ngram_size "
        f"{args.no_repeat_ngram_size}. --own-decoding leaves each as it was saved."
    )
