"""Runs `eros check`."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace

from eros import distributed
from eros.cli.inputs import InputFiles, check_outputs, columns_of, examples_in, open_predictions
from eros.cli.job import Job, exit_unless_main_process, join_processes
from eros.cli.marks import claim_lines
from eros.cli.models import load_checker
from eros.cli.output import emit, emit_figures, emit_raw
from eros.data.examples import Example
from eros.data.labeled_summaries import labeled_summaries
from eros.evaluation.agreement import agreement
from eros.report.page import Report
from eros.terminal import log, one_line
from eros_extraction.errors import ErosError
from eros_rewards.claims.scorer import SUPPORTED, UNVERIFIED, is_unanswered, worst_first


def check(args: Namespace) -> None:
    _check_flags(args)
    labeled = []
    if args.score:
        labeled = labeled_summaries(open_predictions(args), columns_of(args), args.skip_blank_rows, True)
        examples = [row.example for row in labeled]
    elif args.file:
        examples = examples_in(open_predictions(args), args, need=["prediction"])
    else:
        examples = [replace(_single_text(args.source, args), prediction=_single_text(args.summary, args).document)]
    summaries = []
    with Job(args, examples, {"prediction", "entities", "verdict"}) as job:
        join_processes(args)
        with distributed.synchronized_errors():
            checker = load_checker(args, args.extractor)
        for example, summary in job.results(lambda rows: zip(rows, checker.check_examples(rows), strict=True)):
            summaries.append(summary)
            if args.output or (args.json and not args.score):
                job.write(example, summary.to_dict() | {"document": example.document})
    exit_unless_main_process()
    verdicts = Counter([row["verdict"] for row in job.earlier] + [summary.verdict for summary in summaries])
    if args.score:
        rows = [row for row, s in zip(labeled, summaries, strict=True) if not is_unanswered(s.claims or ())]
        judged = [s for s in summaries if not is_unanswered(s.claims or ())]
        figures = agreement(rows, [s.score or 0 for s in judged], [s.verdict == SUPPORTED for s in judged])
        emit_figures(figures | {UNVERIFIED: verdicts[UNVERIFIED]}, args.json)
    elif not args.json and not args.output:
        log.info(f"✓ supported, ✗ unsupported. A claim's score runs from 0 to 1, and passes at {checker.threshold:g}.")
        for at in worst_first([summary.claims or [] for summary in summaries]):
            emit(f"[{one_line(examples[at].id)}] {summaries[at].verdict}")
            emit_raw("".join(f"{line}\n" for line in claim_lines(summaries[at])))
    if args.html:
        Report(summaries).save(args.html)
    log.info(f"Of {len(examples)}: {', '.join(f'{count} {name}' for name, count in sorted(verdicts.items()))}.")
    if args.strict and (failed := len(examples) - verdicts[SUPPORTED]):
        raise ErosError(
            f"{failed} of {len(examples)} summaries are not supported. Correct them, or leave --strict out."
        )


def _check_flags(args: Namespace) -> None:
    texts = args.source, args.summary
    if any(texts) if args.file else not all(texts):
        raise ErosError("name a table of documents and predictions, or else both --source FILE and --summary FILE.")
    if args.score and not args.file:
        raise ErosError("--score needs a table with a `faithful` column. Name its file.")
    if args.data and not args.file:
        raise ErosError("--data holds the documents of a table of predictions. Name that table, or leave --data out.")
    if args.source == args.summary == "-":
        raise ErosError("--source and --summary cannot both be standard input. Name a file for one.")
    check_outputs([args.html, args.output], [args.file, args.data, args.source, args.summary])


def _single_text(name: str, args: Namespace) -> Example:
    inputs = InputFiles([name], args)
    if len(inputs.examples) + inputs.failures > 1:
        raise ErosError(f"{name} holds several texts. Name one, or give a table of documents and predictions.")
    return inputs.examples[0]
