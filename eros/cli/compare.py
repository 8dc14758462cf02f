"""Runs `eros compare` and `eros ratings`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path
from typing import Any

from eros.cli.evaluate import all_examples, load_metrics, require_references, write_for_scoring
from eros.cli.inputs import check_outputs, columns_of, is_table
from eros.cli.models import extractor_of, load_checker, model_only_flags, seed_of, wants_checker
from eros.cli.output import emit
from eros.data.columns import Columns, remembered_columns
from eros.data.examples import Example, examples_of
from eros.data.run_options import run_options
from eros.data.tables import json_line, read_table, write_table
from eros.data.trust import is_trusted_reward
from eros.evaluation import bootstrap
from eros.evaluation.bootstrap import Comparison, Estimate
from eros.evaluation.ratings import (
    NOTES,
    export_sheet,
    key_path,
    read_answers,
    read_key,
    reader_agreement,
    scores_by_system,
    training_rows,
)
from eros.evaluation.row_scores import fit_rewards, given_summaries, score_examples
from eros.evaluation.systems import (
    System,
    comparison_of,
    custom_columns,
    paired,
    stored_system,
    system_of,
    write_comparison,
)
from eros.generation.served import LOCAL_OPTIONS, SERVED
from eros.limits import at_least
from eros.model.folder import METRICS_FILE
from eros.model.lineage import TrainingData
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor
from eros_rewards.plugin import Reward, listed, load_rewards

Predictions = dict[str, list[Example]]


def compare(args: Namespace) -> None:
    _check_flags(args)
    systems = _gather_systems(args)
    if args.sheet:
        export_sheet(args.sheet, systems, args.sheet_rows, seed_of(args), args.sheet_ratings)
    comparison = comparison_of(systems, seed_of(args), args.resamples)
    if args.html:
        write_comparison(args.html, systems, comparison)
    if args.json:
        emit(json_line(asdict(comparison)))
    else:
        _print(comparison)


def ratings(args: Namespace) -> None:
    at_least(args, 100, "resamples")
    if len({sheet.resolve() for sheet in args.sheets}) < len(args.sheets):
        raise ErosError("a sheet is named twice, and would count as two readers. Name each once.")
    path = args.key or key_path(args.sheets[0])
    check_outputs([args.output], [*args.sheets, path])
    key = read_key(path)
    if args.output and not key.documents:
        raise ErosError(f"--output needs the texts, which {path} is too old to hold. Make a new sheet.")
    readings = [read_answers(sheet, key.items, path) for sheet in args.sheets]
    comparison = bootstrap.compare(scores_by_system(key, readings), seed_of(args), args.resamples)
    if args.output:
        rows = training_rows(key, readings)
        write_table(args.output, ["id", "document", "prediction", "faithful", "useful", *NOTES], rows)
        log.info(f"Wrote {len(rows)} rows to {args.output}, for `eros sft`, `eros dpo` and `eros train-checker`.")
    agreement = reader_agreement(readings)
    if args.json:
        emit(json_line(asdict(comparison) | {"agreement": agreement}))
        return
    _print(comparison)
    for name, figures in agreement.items():
        kappa = "undefined" if figures["kappa"] is None else f"{figures['kappa']:.2f}"
        emit(f"Two readers agree on `{name}` for {figures['agreement']:.1f}% of summaries; Cohen's kappa is {kappa}.")


def _check_flags(args: Namespace) -> None:
    at_least(args, 100, "resamples")
    wants_checker(args)
    at_least(args, 1, "sheet_rows")
    if args.sheet and args.sheet.suffix.lower() not in (".xlsx", ".csv", ".jsonl"):
        raise ErosError(f"--sheet: eros cannot write {args.sheet}. End the name in .xlsx, .csv or .jsonl.")
    if args.sheet_ratings and not args.sheet:
        raise ErosError("--sheet-ratings has no effect without --sheet. Add that, or leave it out.")
    sheet_files = [args.sheet, key_path(args.sheet)] if args.sheet else []
    if there := [path for path in sheet_files if path.exists()]:
        raise ErosError(f"{there[0]} is there already, and people's ratings may depend on it. Name another sheet.")
    check_outputs([args.html, *sheet_files], [*args.runs, args.data])


def _gather_systems(args: Namespace) -> list[System]:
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
    given = {name: paired(data, rows, (source, name)) for name, rows in files.items()}
    scorer = extractor_of(args) if args.extractor else None
    summaries = {}
    further = load_metrics(args.metrics) + _rewards_to_compare(args.rewards, models, data, args.device)
    require_references(further, data, source)
    model_args = Namespace(**vars(args))
    local = [name for name in models if not name.startswith(SERVED)]
    for name in models:
        model_args.model = name
        sets_decoding = len(local) > 1 and name == local[0] and not args.own_decoding
        is_beside_local = local and name not in local  # The options that a server lacks are then the local models'.
        flags = Namespace(**vars(model_args) | dict.fromkeys(LOCAL_OPTIONS)) if is_beside_local else model_args
        scorer, summaries[name] = write_for_scoring(flags, data, scorer, sets_decoding)
    scorer = scorer or load_extractor()
    checker = load_checker(args, scorer) if given and wants_checker(args) else None
    for name, stored_examples in given.items():
        rows = [replace(example, prediction=own.prediction) for example, own in zip(data, stored_examples, strict=True)]
        summaries[name] = list(checker.check_examples(rows)) if checker else given_summaries(rows, scorer)
        for summary, own in zip(summaries[name], stored_examples, strict=True):
            summary.unanswered = own.row.get("unanswered") is True
    systems = []
    for name in args.runs:
        scores = score_examples(data, summaries[name], scorer, args.matching, further)
        if name in files:
            for row, old in zip(scores, custom_columns(given[name]), strict=True):
                row |= {metric: value for metric, value in old.items() if metric not in row}
        systems.append(system_of(name, data, summaries[name], scores))
    return systems


def _read_predictions(name: str, args: Namespace) -> list[Example]:
    columns = columns_of(args)
    table = read_table(Path(name), columns, args.encoding)
    # The flags name the columns of the documents' table, and a file of predictions may lack those columns.
    found: dict[str, Any] = {role: columns.match(role, table.header) for role in ("document", "summary", "id")}
    columns = replace(columns, **{role: found[role] for role in found if args.data or not found["document"]})
    want = ["summary"] if found["document"] else []
    return examples_of(table, columns, ["prediction"], want, (), args.skip_blank_rows, bool(found["document"]))


def _comparison_rows(args: Namespace, files: Predictions, models: list[str]) -> tuple[str, list[Example]]:
    """Read the rows to compare on: from `--data`, a file of predictions with documents, or a run's validation file."""
    if args.data:
        return args.data, all_examples(args.data, args)
    with_documents = [(name, rows) for name, rows in files.items() if rows[0].document]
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
            examples = examples_of(table, columns, optional=["summary"], skip_blank_rows=skip)
            if trained := TrainingData.read(Path(name)):
                examples = list(compress(examples, trained.are_unseen((row.document for row in examples), str(path))))
            return str(path), examples
    return "", []


def _stored_systems(args: Namespace, files: Predictions, models: list[str]) -> list[System]:
    if lacking := [name for name in models if files or not Path(name, METRICS_FILE).is_file()]:
        raise ErosError(f"{lacking[0]}: there are no rows to run it on. Check the path, and name them with --data.")
    rescores = args.extractor or args.matching != "text" or args.rewards or args.metrics
    if rescores or args.faithful or wants_checker(args):
        flags = "--extractor, --matching, --faithful, --verify, --checker, --rewards and --metrics"
        raise ErosError(f"{flags} need the documents. Give them with --data.")
    if models:
        log.warning("these are each run's own validation scores, with no intervals. --data names rows to compare on.")
        return [system_of(name, [], [], []) for name in models]
    first, examples = next(iter(files.items()))
    return [stored_system(name, examples, paired(examples, rows, (first, name))) for name, rows in files.items()]


def _print(comparison: Comparison) -> None:
    width = max(map(len, ["", *comparison.score_names]))
    for system in comparison.systems:
        against = f", and its difference from {comparison.systems[0].name}" if system.differences else ""
        emit(f"{system.name}{against}")
        for name, estimate in system.scores.items():
            gap = system.differences.get(name)
            shown = f"  {_shown(gap, '+')}{' *' * gap.clear}" if gap else ""
            emit(f"  {name:<{width}}  {_shown(estimate, ''):<26}{shown}".rstrip())
    if comparison.rows:
        emit(f"{comparison.rows} rows. 95% intervals in brackets; * marks a difference whose interval leaves out 0.")


def _shown(estimate: Estimate, sign: str) -> str:
    if estimate.mean is None:
        return f"{'-':>7}"
    interval = "" if estimate.low is None else f" [{estimate.low:{sign}.2f}, {estimate.high:{sign}.2f}]"
    return f"{estimate.mean:{sign}7.2f}{interval}"


def _rewards_to_compare(
    given: Sequence[str], runs: Sequence[str], examples: Sequence[Example], device: str | None
) -> list[Reward]:
    """Load the `given` rewards, or else the runs' own. A run's reward that cannot be used is skipped with a warning."""
    rewards = load_rewards(given, device=device) if given else []
    loaded: list[tuple[Any, float]] = []
    for run in () if given else runs:
        try:
            options = run_options(Path(run))
        except ErosError as error:
            log.warning(f"{run}: its rewards are not scored. {error}")
            continue
        beta = options.get("entity_beta", 0.2)
        for spec in listed(options.get("rewards")):
            if (spec, beta) in loaded:
                continue
            try:
                reward = _stored_reward(spec, beta, examples, device)
                loaded.append((spec, beta))
                if all(reward.name != other.name for other in rewards):
                    rewards.append(reward)
            except ErosError as error:
                log.warning(f"{run}: its reward {spec} is not scored. {error}")
    fit_rewards(rewards, examples)
    return [replace(reward, name=f"rewards/{reward.name}") for reward in rewards]


def _stored_reward(spec: Any, entity_beta: float, examples: Sequence[Example], device: str | None) -> Reward:
    if not is_trusted_reward(spec):
        raise ErosError("eros runs no code that a model names unless you trained with it here. Give --rewards.")
    [reward] = load_rewards([spec], entity_beta, device)
    require_references([reward], examples, "the data")
    offered = {"id", "prompts", "completions", "references", "log_metric", "log_extra", *examples[0].row}
    if lacking := {name for name in reward.required - offered if not name.endswith("_entities")}:
        raise ErosError(f"It needs the argument {min(lacking)}.")
    return reward
