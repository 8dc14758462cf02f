"""Runs `eros summarize`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eros import distributed
from eros.cli.inputs import InputFiles, check_outputs
from eros.cli.job import Job, Results, exit_unless_main_process, join_processes, outcome_of
from eros.cli.marks import KEY, cited, claim_lines, marked
from eros.cli.models import load_checker, load_summarizer, model_only_flags, seed_of, wants_checker
from eros.cli.output import emit, emit_raw
from eros.cli.topics import Topics, emit_topics
from eros.data.examples import Example
from eros.generation.served import SERVED, refuse_for_served
from eros.generation.steering import constraints_for
from eros.generation.summarizer import Request
from eros.generation.summary import Summary
from eros.report.marks import colors
from eros.report.page import Report
from eros.terminal import each, log, one_line, printable, some
from eros.topics.file import read_topics
from eros_extraction.errors import ErosError
from eros_rewards.claims.scorer import with_pages

_NO_SUMMARY: dict[str, Any] = {"prediction": None, "entities": [], "source_truncated": False, "truncated": False}


def summarize(args: Namespace) -> None:
    if wants_checker(args) and not (args.verify or args.cite or (args.topics and args.model)):
        raise ErosError("--checker has no effect here without --verify or --cite. Add one, or leave it out.")
    if args.cite and args.marks:
        raise ErosError("--cite and --marks both write brackets into the summary. Give only one of the two.")
    _check_topic_flags(args)
    asked = read_topics(args.topics) if args.topics else None
    inputs = InputFiles(args.files, args, written=args.html)
    check_outputs([args.html, args.sheet, args.output], [*inputs.names, args.topics])
    args.json = args.json or bool(args.output)
    fields = {"prediction", "entities", "verdict"} if args.verify else {"prediction", "entities"}
    with Job(args, inputs.examples, fields) as job:
        join_processes(args)
        topics = Topics(args, *asked) if asked else None
        if args.model:
            _summarize_with_model(args, inputs, job, topics)
        elif topics:
            for example in each(job.left, "Searching"):
                _emit_result(args, inputs, job, example, None, "", topics)
            topics.save()
    inputs.close()


def _check_topic_flags(args: Namespace) -> None:
    if not args.model and not args.topics:
        raise ErosError("give --model, such as facebook/bart-large-cnn; or --topics privacy, which needs none.")
    if args.sheet and (not args.topics or args.sheet.suffix.lower() not in (".xlsx", ".csv")):
        raise ErosError("--sheet writes a table of topics. Give --topics, and end the name in .xlsx or .csv.")
    if args.extractor and not args.model and not args.html:
        raise ErosError("without --model, --extractor only fills the page's table of practices. Add --html.")
    steering = [name for name in ("verify", "cite", "entities", "exclude", "focus", "words") if getattr(args, name)]
    if not args.model and (unused := [name for name in [*model_only_flags(args), *steering] if name != "device"]):
        raise ErosError(f"--{unused[0]} has no effect without --model. Add that, or leave it out.")


def _emit_result(
    args: Namespace, inputs: InputFiles, job: Job, example: Example, summary: Summary | None, text: str, topics: Any
) -> None:
    """Print or write one document's result. `text` is the summary as a terminal shows it."""
    try:
        found = topics(example, summary) if topics else []
    except ErosError as error:
        inputs.fail(error)
        return
    several = len(inputs.examples) + inputs.failures > 1
    if args.json:
        fields = _NO_SUMMARY if summary is None else summary.to_dict()
        job.write(example, fields | ({"topics": [part.to_dict() for part in found]} if topics else {}))
        return
    if several:
        emit(f"[{one_line(example.id)}]")
    if summary is not None:
        emit_raw(f"{text}\n" if several or found else text)
    emit_topics(found)


def _summarize_with_model(args: Namespace, inputs: InputFiles, job: Job, topics: Topics | None) -> None:
    if is_served := args.model.startswith(SERVED):
        refuse_for_served(seed=args.seed is not None)
    constraints = constraints_for(len(inputs.examples), args.entities, args.exclude, args.focus, args.words)
    with distributed.synchronized_errors():
        summarizer, decoding = load_summarizer(args, args.extractor)
        checker = load_checker(args, summarizer.extractor) if args.verify or args.cite else None
    verifier = checker if args.verify else None
    request = Request(decoding, constraints, bool(args.faithful), None, inputs.fail, verifier, args.candidates)

    def work(examples: Sequence[Example]) -> Results:
        own_constraints = constraints and constraints[: len(examples)]
        for example, summary in summarizer.summarize_examples(examples, replace(request, constraints=own_constraints)):
            if checker and not verifier:
                [claims] = checker.scorer([(example.document, str(summary), summary.entities)])
                summary.claims = with_pages(claims, example.page_starts)
            yield example, summary

    if topics:
        topics.write_with(summarizer, replace(request, checker=checker))
    if args.faithful and not args.verify:
        log.info("--faithful checks only names and numbers, so a false summary can pass. --verify checks claims.")
    marks = not args.json and not args.cite and (sys.stdout.isatty() if args.marks is None else args.marks)
    if marks:
        log.info(f"Entities: {KEY}")
    kept = []
    unreadable = inputs.failures
    outcomes = list(job.earlier)
    seed = seed_of(args) if not is_served and decoding.applied_to(summarizer.model).do_sample else None
    for example, summary in job.results(work, seed):
        text = marked(summary, colors(summarizer.extractor.labels)) if marks else printable(summary)
        text = cited(summary) if args.cite else text
        claims = claim_lines(summary) if marks and args.verify else []
        _emit_result(args, inputs, job, example, summary, "\n".join([text, *claims]), topics)
        outcomes.append(outcome_of(example.id, summary.to_dict()))
        if args.html:
            kept.append(summary)
    inputs.failures = unreadable + sum(distributed.gather_object(inputs.failures - unreadable))
    exit_unless_main_process()
    if topics:
        topics.save()
    elif args.html and kept:
        Report(kept).save(args.html)
    _report_faults(outcomes, args.faithful, only_cites=args.cite and not args.verify)


def _report_faults(outcomes: Sequence[dict[str, Any]], faithful: bool, only_cites: bool) -> None:
    """Warn of unsupported entities, and raise ErosError if a summary is not what the flags asked for."""
    names = some(f"{entity!r} in {row['id']}" for row in outcomes for entity in row["unsupported"])
    if names and not faithful:
        log.warning(f"entities that their source does not support: {names}. --faithful rewrites them.")
    if unfaithful := sum(row.get("faithful") is False for row in outcomes):
        raise ErosError(f"{unfaithful} of the summaries could not be made faithful: {names}. Check these names.")
    failed = [str(row["id"]) for row in outcomes if row.get("verdict") not in (None, "supported")]
    if failed and not only_cites:
        raise ErosError(
            f"for {len(failed)} of the documents, no summary was found whose claims all hold ({some(failed)}). "
            "The best is printed. Raise --candidates, or try another model."
        )
    if unmet := sum("unmet" in row for row in outcomes):
        raise ErosError(
            f"{unmet} of the summaries could not be steered as asked. Raise --max-target-length, or ask for less."
        )
