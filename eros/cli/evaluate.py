"""Runs `eros evaluate`."""

from argparse import Namespace

from eros.cli.inputs import (
    InputFiles,
    check_outputs,
    examples_in,
    extractor_of,
    is_table,
    model_only_flags,
    open_table,
    seed_of,
    wants_checker,
)
from eros.cli.metrics import load_metrics, require_references
from eros.cli.models import load_checker, write_for_scoring
from eros.cli.output import emit_figures
from eros.data.examples import Example
from eros.data.tables import writable_format, write_table
from eros.evaluation.metrics import aggregate
from eros.evaluation.row_scores import given_summaries, score_examples
from eros.evaluation.systems import comparison_of, system_of, write_comparison
from eros.generation.summary import Summary
from eros.terminal import log
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError


def evaluate(args: Namespace) -> None:
    _check_flags(args)
    metrics = load_metrics(args.metrics)
    examples = _examples(args)
    require_references(metrics, examples, args.file)
    if examples[0].summary is None:
        log.warning(
            f"{args.file} has no reference column, so only the scores that need none are given. "
            "--summary_column names one."
        )
    extractor, summaries = _summaries(args, examples)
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
    check_outputs([args.per_row, args.html], [args.file])


def _examples(args: Namespace) -> list[Example]:
    if args.model:
        inputs = InputFiles([args.file], args, want=["summary"], written=args.html)
        if inputs.failures:
            raise ErosError("scores of the other documents alone would mislead. Fix or remove the files named above.")
        return inputs.examples
    if not is_table(args.file):
        raise ErosError(f"{args.file} is no table, so it has no predictions. Write its summary with --model.")
    return examples_in(open_table(args.file, args), args, need=["prediction"], want=["summary"])


def _summaries(args: Namespace, examples: list[Example]) -> tuple[Extractor, list[Summary]]:
    if args.model:
        return write_for_scoring(args, examples, extractor_of(args) if args.extractor else None)
    extractor = extractor_of(args)
    if wants_checker(args):
        return extractor, list(load_checker(args, extractor).check_examples(examples))
    return extractor, given_summaries(examples, extractor)
