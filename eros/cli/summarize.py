"""`eros summarize`"""

import sys
from argparse import Namespace

from eros.cli.marking import KEY, claim_lines, marked
from eros.cli.printing import emit, emit_as_it_is
from eros.cli.reading import Batch, check_outputs, check_page, wants_checker
from eros.data.tables import json_line
from eros.extraction.errors import ErosError
from eros.report.marks import colors
from eros.terminal import log, one_line, printable, some


def summarize(args: Namespace) -> None:
    check_page(args.html)
    if wants_checker(args) and not args.verify:
        raise ErosError("--checker has no effect here without --verify. Add that, or run `eros check` on the result.")
    batch = Batch(args.files, args, written=args.html)
    check_outputs([args.html], batch.names)
    # These take seconds, which a file that cannot be read need not wait for.
    from eros.cli.checking import load_checker
    from eros.cli.generating import load_summarizer
    from eros.generation.constraints import constraints_for
    from eros.generation.summarizer import Request
    from eros.report.summaries import Report

    constraints = constraints_for(len(batch.examples), args.entities, args.exclude, args.focus, args.words)
    summarizer, decoding = load_summarizer(args, args.extractor)
    checker = load_checker(args, summarizer._extractor) if args.verify else None
    request = Request(decoding, constraints, bool(args.faithful), None, batch.fail, checker, args.candidates)
    if args.faithful and not args.verify:
        log.info(
            "--faithful checks names and numbers only, so a summary can pass and be false. --verify checks claims."
        )
    marks = not args.json and (sys.stdout.isatty() if args.marks is None else args.marks)
    if marks:
        log.info(f"Entities: {KEY}")
    kept, unsupported, unverified, unmet, unfaithful = [], [], [], 0, 0
    for example, summary in summarizer._summarize(batch.examples, request):
        if args.json:
            emit(json_line({"id": example.id, **summary.to_dict()}))
        else:
            several = len(batch.examples) + batch.failures > 1
            if several:
                emit(f"[{one_line(example.id)}]")
            text = marked(summary, colors(summarizer._extractor.labels)) if marks else printable(summary)
            claims = claim_lines(summary) if marks and args.verify else []
            emit_as_it_is("\n".join([text, *claims]) + "\n" * several)
        unverified += [str(example.id)] * (summary.verdict not in (None, "supported"))
        kept += [summary] if args.html else []
        unsupported += [f"{entity.text!r} in {example.id}" for entity in summary.entities if not entity.supported]
        unmet, unfaithful = unmet + bool(summary.unmet), unfaithful + (summary.faithful is False)
    if args.html and kept:
        Report(kept).save(args.html)
        log.info(f"Wrote {args.html}.")
    if unsupported and not args.faithful:
        log.warning(f"entities that their source does not support: {some(unsupported)}. --faithful rewrites them.")
    if unfaithful:
        raise ErosError(f"{unfaithful} of the summaries could not be made faithful: {some(unsupported)}. Check those.")
    if unverified:
        raise ErosError(
            f"for {len(unverified)} of the documents, no summary was found whose claims all hold ({some(unverified)}). "
            "The best is printed. Raise --candidates, or try another model."
        )
    if unmet:
        raise ErosError(
            f"{unmet} of the summaries could not be steered as asked. Raise --max-target-length, or ask less."
        )
    batch.close()
