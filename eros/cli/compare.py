"""Runs `eros compare` and `eros ratings`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from eros.cli.inputs import check_outputs, check_page, seed_of, wants_checker
from eros.cli.output import emit
from eros.cli.systems import gather_systems
from eros.data.sheets import SHEET_FORMATS
from eros.data.tables import json_line
from eros.evaluation import bootstrap
from eros.evaluation.bootstrap import Comparison, Estimate, Estimates
from eros.evaluation.page import write_comparison
from eros.evaluation.ratings import export_sheet, key_path, read_ratings
from eros.evaluation.systems import System
from eros.limits import at_least
from eros.terminal import log
from eros_extraction.errors import ErosError


def compare(args: Namespace) -> None:
    _check_flags(args)
    systems = gather_systems(args)
    if args.sheet:
        export_sheet(args.sheet, systems, args.sheet_rows, seed_of(args))
        log.info(f"Wrote {args.sheet}. Keep {key_path(args.sheet)} from the raters; `eros ratings` reads both.")
    comparison = comparison_of(systems, seed_of(args), args.resamples)
    if args.html:
        write_comparison(args.html, systems, comparison)
    _emit(comparison, args.json)


def ratings(args: Namespace) -> None:
    at_least(args, 100, "resamples")
    rated = read_ratings(args.sheets, args.key or key_path(args.sheets[0]))
    _emit(bootstrap.compare(rated, seed_of(args), args.resamples), args.json)


def comparison_of(systems: Sequence[System], seed: int, resamples: int = bootstrap.RESAMPLES) -> Comparison:
    if systems[0].rows:
        return bootstrap.compare({s.name: [row.scores for row in s.rows] for s in systems}, seed, resamples)
    recorded = [Estimates(s.name, {name: Estimate(v) for name, v in s.recorded.items()}, {}) for s in systems]
    return Comparison(0, seed, 0, recorded)


def _check_flags(args: Namespace) -> None:
    at_least(args, 100, "resamples")
    wants_checker(args)
    at_least(args, 1, "sheet_rows")
    check_page(args.html)
    if args.sheet and args.sheet.suffix.lower() not in SHEET_FORMATS:
        raise ErosError(f"--sheet: eros cannot write {args.sheet}. End the name in {' or '.join(SHEET_FORMATS)}.")
    sheet_files = [args.sheet, key_path(args.sheet)] if args.sheet else []
    if there := [path for path in sheet_files if path.exists()]:
        raise ErosError(f"{there[0]} is there already, and people's ratings may depend on it. Name another sheet.")
    check_outputs([args.html, *sheet_files], [*args.runs, *filter(None, [args.data])])


def _emit(comparison: Comparison, as_json: bool) -> None:
    if as_json:
        emit(json_line(asdict(comparison)))
        return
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
