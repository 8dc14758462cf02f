"""Reads summaries that are labeled as true or false to their documents."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eros.data.columns import Columns, plain
from eros.data.examples import Example, cell_text, examples_of
from eros.data.tables import Table
from eros.terminal import log, some
from eros_extraction.errors import ErosError, as_eros_error
from eros_extraction.sentences import Span

TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "supported", "faithful"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "unsupported", "unfaithful"], False),
}


@dataclass(frozen=True)
class LabeledSummary:
    example: Example
    faithful: bool | None
    """The label is None for a document that comes without a labeled summary."""
    pair: str | None = None
    """A name that joins a true summary to the false ones that differ from it a little."""
    correction: str | None = None
    claims: dict[Span, bool] | None = None
    """Whether each claim of the summary holds, if another checker has labeled the claims."""


def labeled_summaries(table: Table, columns: Columns, skip_blank_rows: bool, required: bool) -> list[LabeledSummary]:
    """Read the labeled summaries. Unless labels are `required`, a table without summaries gives its documents."""
    names = {plain(name): name for name in table.header}
    if "faithful" not in names and not required and {"verdict", "claims"} <= set(table.header):
        return _labels_from_verdicts(table, columns, skip_blank_rows)
    if "faithful" not in names:
        if required or columns.match("prediction", table.header):
            raise ErosError(
                f"{table.source}: there is no column `faithful`. Its columns are {', '.join(map(repr, table.header))}. "
                "Add one that holds true or false for each summary."
            )
        return [LabeledSummary(e, None) for e in examples_of(table, columns, skip_blank_rows=skip_blank_rows)]
    rows = []
    for example in examples_of(table, columns, need=["prediction"], skip_blank_rows=skip_blank_rows):
        cells = (example.row.get(names.get(name, "")) for name in ("faithful", "pair", "correction"))
        label, pair, correction = map(cell_text, cells)
        rows.append(LabeledSummary(example, label_of(label, "faithful", example.origin, True), pair, correction))
    return rows


def label_of(cell: Any, column: str, origin: str, required: bool) -> bool | None:
    """Read a cell that says true or false. A blank cell gives None, unless the label is `required`."""
    text = cell_text(cell)
    if (label := TRUTH.get((text or "").lower())) is None and (text or required):
        raise ErosError(f"{origin}: the column `{column}` holds {text!r:.40}. Write true or false.")
    return label


def _labels_from_verdicts(table: Table, columns: Columns, skip_blank_rows: bool) -> list[LabeledSummary]:
    """Take labels from the output of `eros check --json`. An unverified claim gets no label."""
    rows = []
    unverified = []
    for example in examples_of(table, columns, need=["prediction"], skip_blank_rows=skip_blank_rows):
        advice = "Run `eros check --json` again."
        with as_eros_error(f"{example.origin}: `claims` is damaged", advice, TypeError, KeyError):
            verdicts = {(claim["start"], claim["end"]): claim["verdict"] for claim in example.row["claims"]}
        if claims := {span: TRUTH[verdict] for span, verdict in verdicts.items() if verdict in TRUTH}:
            rows.append(LabeledSummary(example, all(claims.values()), claims=claims))
        else:
            unverified.append(example.origin)
    if not rows:
        raise ErosError(f"{table.source}: no claim has a verdict. Check the summaries with another checker.")
    if unverified:
        log.warning(f"{len(unverified)} summaries are unverified, and are left out ({some(unverified, 2)}).")
    return rows


def pairs_of(rows: Sequence[LabeledSummary]) -> list[tuple[int, int]]:
    """Return the indices of every true and false summary that share a `pair` and a document."""
    true = defaultdict[tuple[str | None, str], list[int]](list)
    for at, row in enumerate(rows):
        if row.pair and row.faithful:
            true[row.pair, row.example.document].append(at)
    false = ((at, row) for at, row in enumerate(rows) if row.faithful is False)
    return [(other, at) for at, row in false for other in true[row.pair, row.example.document]]
