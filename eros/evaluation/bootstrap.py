"""Estimates means with paired-bootstrap intervals (Koehn, 2004). All systems share the resamples of the rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eros.evaluation.metrics import CLAIM_METRICS, Scores, mean

RESAMPLES = 10_000
_DRAWS_AT_ONCE = 2_000_000
_PERCENTAGES = ("true", "good", "src_p", *CLAIM_METRICS)


@dataclass(frozen=True)
class Estimate:
    """Holds a mean and its 95% interval. All are None for a score that no row has."""

    mean: float | None
    low: float | None = None
    high: float | None = None

    @property
    def clear(self) -> bool:
        """Tell whether the interval leaves out 0."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Estimates:
    name: str
    scores: dict[str, Estimate]
    differences: dict[str, Estimate]
    """The differences from the first system. They are empty for the first system itself."""


@dataclass(frozen=True)
class Comparison:
    rows: int
    seed: int
    resamples: int
    systems: list[Estimates]

    @property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys(name for system in self.systems for name in system.scores))


def compare(systems: Mapping[str, Sequence[Scores]], seed: int = 42, resamples: int = RESAMPLES) -> Comparison:
    """Compare systems that have the same rows in the same order. A row without a score is left out of that mean."""
    columns = [(system, name) for system, rows in systems.items() for name in dict.fromkeys(n for r in rows for n in r)]
    values = np.array([[row.get(name) for row in systems[system]] for system, name in columns], dtype=float).T
    draws = dict(zip(columns, _resampled_means(values, seed, resamples).T, strict=True))
    means = {(system, name): mean(row.get(name) for row in systems[system]) for system, name in columns}
    counts = dict(zip(columns, (~np.isnan(values)).sum(0).tolist(), strict=True))
    first = next(iter(systems))
    results = {system: Estimates(system, {}, {}) for system in systems}
    for system, name in columns:
        ours = means[system, name]
        theirs = means.get((first, name))
        results[system].scores[name] = _estimate(name, ours, draws[system, name], counts[system, name], least=0)
        if system != first and ours is not None and theirs is not None:
            gaps = draws[system, name] - draws[first, name]
            rows = min(counts[system, name], counts[first, name])
            results[system].differences[name] = _estimate(name, ours - theirs, gaps, rows, least=-100)
    return Comparison(len(values), seed, resamples, list(results.values()))


def _resampled_means(values: NDArray[np.float64], seed: int, resamples: int) -> NDArray[np.float64]:
    """Turn values [rows, columns] into the means of resampled rows [resamples, columns]."""
    values = values[np.lexsort(values.T)]  # Sorting makes the order of the rows irrelevant.
    rng = np.random.default_rng(seed)
    rows = len(values)
    parts = []
    present = ~np.isnan(values)
    filled = np.nan_to_num(values)
    size = max(1, _DRAWS_AT_ONCE // rows)
    for done in range(0, resamples, size):
        counts = rng.multinomial(rows, np.full(rows, 1 / rows), size=min(size, resamples - done)).astype(float)
        with warnings.catch_warnings(action="ignore"):  # A resample without the score gives 0 / 0.
            parts.append(counts @ filled / (counts @ present))
    return np.concatenate(parts)


def _estimate(name: str, value: float | None, draws: NDArray[np.float64], rows: int, least: float) -> Estimate:
    """Add the 95% interval of `draws` to a mean. A single row gets no interval, since it shows no variation.

    If a percentage is the same in all rows, so is every draw. The interval then allows for the share of rows that a
    sample of this size can miss (Clopper and Pearson, 1934), with any value from `least` to 100.
    """
    if value is None or rows < 2 or np.isnan(draws).all():
        return Estimate(value)
    low, high = np.nanpercentile(draws, [2.5, 97.5]).round(10).tolist()
    if low == high and name in _PERCENTAGES:
        low, high = (value + (1 - 0.025 ** (1 / rows)) * (limit - value) for limit in (least, 100))
    return Estimate(value, low, high)
