"""Runs `eros data stats` and `eros data filter`."""

from argparse import Namespace

from eros.cli.inputs import check_outputs, columns_of, examples_in, open_table
from eros.cli.models import load_checker
from eros.cli.output import emit_figures
from eros.data.preparation import Labeling, label, prepare
from eros.data.tables import writable_format, write_table
from eros.data.tagger_fit import warn_if_tagger_unfit
from eros.evaluation.data_table import describe, reference_support, supported_references, supported_rows
from eros.model.loader import check_target_length, load_model, set_extractor, set_reading
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor


def stats(args: Namespace) -> None:
    examples = examples_in(open_table(args.file, args), args, want=["summary"])
    if _wants_checker(args) and examples[0].summary is None:
        raise ErosError(f"--checker checks references, and {args.file} has none. `eros data write` writes targets.")
    model = load_model(args.model)
    set_reading(model, args.max_source_length)
    check_target_length(model, args.max_target_length)
    extractor = set_extractor(model, args.extractor)
    warn_if_tagger_unfit(examples, extractor)
    rows = prepare(examples, extractor, model.vocabulary, model.reading)
    limits = {"max_source_length": model.settings.max_source_length}
    targets = None
    if examples[0].summary is not None:
        limits["max_target_length"] = args.max_target_length or model.reading.window
        labeling = Labeling(model.actions_within(limits["max_target_length"]))
        targets = label(rows, model.vocabulary, labeling, extractor.spec)
    support = {} if args.checker is None else reference_support(examples, load_checker(args, extractor))
    emit_figures({**describe(rows, targets, args.matching), **support, **limits}, args.json)


def keep_supported(args: Namespace) -> None:
    writable_format(args.out)
    check_outputs([args.out], [args.file])
    if not _wants_checker(args) and args.drop == "sentences":
        raise ErosError("to drop sentences, you need --checker. Add that.")
    if args.checker is not None and args.matching != "text":
        raise ErosError("--checker matches entities against the text. Leave out --matching.")
    table = open_table(args.file, args)
    examples = examples_in(table, args, need=["summary"])
    figures = {}
    if args.checker is None:
        rows = [example.row for example in supported_rows(examples, load_extractor(args.extractor), args.matching)]
    else:
        column = columns_of(args).find("summary", table.header, table.source, required=True)
        if args.drop == "sentences" and column == columns_of(args).match("document", table.header):
            raise ErosError(f"--drop sentences cannot shorten a reply within {column!r}. Use --drop rows.")
        kept = supported_references(examples, load_checker(args, args.extractor), args.drop == "sentences")
        rows = [e.row if text == e.summary else {**e.row, str(column): text} for e, text in kept]
        figures["shortened"] = sum(text != example.summary for example, text in kept)
    if not rows:
        fault = "names an entity that its document lacks" if args.checker is None else "is unsupported or unverified"
        raise ErosError(
            f"{table.source}: each of the {len(examples)} references {fault}, "
            "so nothing was written. Check that the columns are the right ones."
        )
    write_table(args.out, table.header, rows)
    emit_figures({"rows": len(examples), "kept": len(rows), "dropped": len(examples) - len(rows), **figures}, args.json)


def _wants_checker(args: Namespace) -> bool:
    if args.checker is None and (args.threshold is not None or args.languages or args.device):
        raise ErosError("--threshold, --languages and --device need --checker. Add that.")
    return args.checker is not None
