"""Turns the logged numbers of runs into line charts, in the coordinates of an SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

WIDTH = 240
HEIGHT = 110
_MAX_POINTS = 200
_FIRST = ("objective/scores",)
_AFTER_REWARDS = (
    "objective/kl completions/mean_length completions/entities loss/ce loss/tp "
    "eval_reward eval_rougeL eval_src_p eval_sum_r eval_words_per_summary eval_entities_per_summary"
).split()

History = Sequence[Mapping[str, float]]


@dataclass(frozen=True)
class Chart:
    name: str
    low: float
    high: float
    last_step: float
    lines: dict[int, list[tuple[float, float]]]
    """The points of each run's line, by the run's index."""


def charts(histories: Sequence[History]) -> list[Chart]:
    """Return a chart for each reward, KL, length, entity count, loss and validation score that any run logged."""
    logged = dict.fromkeys(name for history in histories for row in history for name in row)
    names = [*_FIRST, *(name for name in logged if name.startswith("rewards/")), *_AFTER_REWARDS]
    series = {name: {at: s for at, history in enumerate(histories) if (s := _series(history, name))} for name in names}
    return [_chart(name, lines) for name, lines in series.items() if lines]


def _series(history: History, name: str) -> list[tuple[float, float]]:
    """Return the steps and values of one logged number. In a long run, neighboring steps are averaged."""
    points = [(row["step"], row[name]) for row in history if isinstance(row.get(name), int | float)]
    points = [point for point in points if math.isfinite(point[1])]
    size = math.ceil(len(points) / _MAX_POINTS) or 1
    parts = (points[at : at + size] for at in range(0, len(points), size))
    return [(part[-1][0], fmean(value for _, value in part)) for part in parts]


def _chart(name: str, series: dict[int, list[tuple[float, float]]]) -> Chart:
    steps, values = zip(*(point for points in series.values() for point in points), strict=True)
    low = min(values)
    high = max(values)
    last = max(steps)

    def placed(step: float, value: float) -> tuple[float, float]:
        height = (value - low) / (high - low) if high > low else 0.5
        return round(WIDTH * step / (last or 1), 1), round(HEIGHT * (1 - height), 1)

    return Chart(name, low, high, last, {at: [placed(*point) for point in points] for at, points in series.items()})
