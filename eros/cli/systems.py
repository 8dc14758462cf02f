"""Turns the arguments of `eros compare` into systems that have the same rows, scored by one extractor."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from eros.cli.inputs import (
    columns_of,
    examples_in,
    extractor_of,
    is_table,
    load_checker,
    model_only_flags,
    open_table,
    wants_checker,
)
from eros.cli.metrics import load_metrics, require_references, rewards_to_compare
from eros.data.columns import Columns, remembered_columns
from eros.data.examples import Example, examples_of
from eros.data.run_options import run_options
from eros.data.tables import Table, read_table
from eros.evaluation.row_scores import given_summaries, score_examples
from eros.evaluation.systems import System, custom_columns, paired, stored_rows, system_of
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor

Predictions = dict[str, tuple[Table, list[Example]]]


def gather_systems(args: Namespace) -> list[System]:
    """Return the systems in the given order. They have no rows if all are runs and there is no data to run them on."""
    if repeated := [name for name in args.runs if args.runs.count(name) > 1]:
        raise ErosError(f"{repeated[0]} is named twice. Name each once.")
    files = {name: _read_predictions(name, args) for name in args.runs if is_table(name)}
    models = [name for name in args.runs if name not in files]
    if not models and (unused := model_only_flags(args)):
        raise ErosError(f"--{unused[0]} has no effect on files of predictions. Leave it out.")
    source, data = _comparison_rows(args, files, models)
    if not data:
        return _stored_systems(args, files, models)
    # The ids are checked here, before any model is loaded.
    texts = {
        name: paired(data, rows, [e.prediction for e in rows], (source, name)) for name, (_, rows) in files.items()
    }
    scorer = extractor_of(args) if args.extractor else None
    summaries = {}
    further = load_metrics(args.metrics) + rewards_to_compare(args.rewards, models, data, args.device)
    require_references(further, data, source)
    model_args = Namespace(**vars(args))
    for name in models:
        from eros.cli.models import write_for_scoring  # This takes seconds, which files alone can skip.

        model_args.model = name
        sets_decoding = len(models) > 1 and name == models[0] and not args.own_decoding
        scorer, summaries[name] = write_for_scoring(model_args, data, scorer, sets_decoding)
    scorer = scorer or load_extractor()
    checker = load_checker(args, scorer) if texts and wants_checker(args) else None
    for name, predictions in texts.items():
        rows = [replace(example, prediction=text) for example, text in zip(data, predictions, strict=True)]
        summaries[name] = list(checker.check_examples(rows)) if checker else given_summaries(rows, scorer)
    systems = []
    for name in args.runs:
        scores = score_examples(data, summaries[name], scorer, args.matching, further)
        if name in files:
            stored = paired(data, files[name][1], custom_columns(*files[name]), (source, name))
            for row, old in zip(scores, stored, strict=True):
                row |= {metric: value for metric, value in old.items() if metric not in row}
        systems.append(system_of(name, data, summaries[name], scores))
    return systems


def _read_predictions(name: str, args: Namespace) -> tuple[Table, list[Example]]:
    columns = columns_of(args)
    table = read_table(Path(name), columns, args.encoding)
    # The flags name the columns of the documents' table, and a file of predictions may lack those columns.
    found: dict[str, Any] = {role: columns.match(role, table.header) for role in ("document", "summary", "id")}
    columns = replace(columns, **{role: found[role] for role in found if args.data or not found["document"]})
    want = ["summary"] if found["document"] else []
    examples = examples_of(table, columns, ["prediction"], want, (), args.skip_blank_rows, bool(found["document"]))
    return table, examples


def _comparison_rows(args: Namespace, files: Predictions, models: list[str]) -> tuple[str, list[Example]]:
    """Read the rows to compare on: from `--data`, a file of predictions with documents, or a run's validation file."""
    if args.data:
        return args.data, examples_in(open_table(args.data, args), args, want=["summary"])
    with_documents = [(name, rows) for name, (_, rows) in files.items() if rows[0].document]
    if with_documents:
        return max(with_documents, key=lambda pair: pair[1][0].summary is not None)
    for name in models:
        try:
            options = run_options(Path(name))
        except ErosError as error:
            raise ErosError(f"{error} Name the rows to compare on with --data.") from error
        if (path := Path(options.get("validation_file") or "")).is_file():
            log.info(f"Comparing on {path}, which picked the checkpoint of {name}. --data names other rows.")
            columns = Columns(remembered=remembered_columns([name]))
            skip = bool(options.get("skip_blank_rows"))
            table = read_table(path, columns, options.get("encoding"))
            return str(path), examples_of(table, columns, optional=["summary"], skip_blank_rows=skip)
    return "", []


def _stored_systems(args: Namespace, files: Predictions, models: list[str]) -> list[System]:
    if without_rows := [name for name in models if files or not Path(name, "metrics.jsonl").is_file()]:
        raise ErosError(
            f"{without_rows[0]}: there are no rows to run it on. Check the path, and name them with --data."
        )
    rescores = args.extractor or args.matching != "text" or args.rewards or args.metrics
    if rescores or args.faithful or wants_checker(args):
        flags = "--extractor, --matching, --faithful, --verify, --checker, --rewards and --metrics"
        raise ErosError(f"{flags} need the documents. Give them with --data.")
    if models:
        log.warning("these are each run's own validation scores, with no intervals. --data names rows to compare on.")
        return [system_of(name, [], [], []) for name in models]
    systems = []
    first, (_, examples) = next(iter(files.items()))
    for name, (table, rows) in files.items():
        summaries, scores = stored_rows(table, rows)
        order = paired(examples, rows, range(len(rows)), (first, name))
        systems.append(system_of(name, examples, [summaries[at] for at in order], [scores[at] for at in order]))
    return systems
