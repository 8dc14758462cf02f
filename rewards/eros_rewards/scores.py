"""Calls each reward on a batch, checks what comes back, and adds it up."""

import asyncio
import inspect
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any

from eros_extraction.errors import ErosError
from eros_extraction.plugins import describe_failure
from eros_rewards.credit import Credited
from eros_rewards.plugin import Reward

log = logging.getLogger("eros")

_LOGGERS = ("log_metric", "log_extra")
_LONGEST_PAUSE = 60


class RewardError(ErosError):
    """Reports that a reward failed on a batch."""


@dataclass(frozen=True)
class RewardScores:
    by_name: dict[str, list[float | None]]
    """Each reward has an unweighted value for each row. None leaves the row out."""
    total: list[float]
    """Each row's total is the weighted sum of its rewards."""
    metrics: list[dict[str, float | None]]
    """The rewards passed these values to `log_metric`."""
    extras: dict[str, list[Any]]
    """The rewards passed these columns to `log_extra`."""


@dataclass
class _Result:
    """Holds what one call of a reward returned and logged."""

    values: Any = None
    metrics: list[dict[str, float | None]] = field(default_factory=list)
    extras: list[tuple[str, list[Any]]] = field(default_factory=list)

    def log_metric(self, name: str, value: float) -> None:
        self.metrics.append({name: float(value)})

    def log_extra(self, column: str, values: Sequence[Any]) -> None:
        self.extras.append((column, list(values)))


def score(rewards: Sequence[Reward], inputs: Mapping[str, Any], rows: Sequence[str]) -> RewardScores:
    """Score a batch. `inputs` are the keyword arguments on offer, and `rows` says where each row came from.

    Raises RewardError, naming the reward and the row, if a reward raises or returns other than a number or None a row.
    """
    metrics: list[dict[str, float | None]] = []
    extras: dict[str, list[Any]] = {}
    by_name = {}
    for reward in rewards:
        if missing := reward.required - {*inputs, *_LOGGERS}:
            offered = dict.fromkeys([*inputs, *_LOGGERS])
            raise RewardError(
                f"reward {reward.name} needs the argument {', '.join(sorted(missing))}. Add a column of that name "
                f"to the data, or give it in the reward's args. On offer: {', '.join(offered)}."
            )
        result = _with_retries(reward, inputs, rows)
        by_name[reward.name] = _checked(reward.name, result.values, rows)
        metrics += result.metrics
        for column, cells in result.extras:
            extras.setdefault(column, []).extend(cells)
    summed = by_name | {r.name: _filled(by_name[r.name], inputs["prompts"]) for r in rewards if r.checks_claims}
    total = [sum(r.weight * (summed[r.name][row] or 0.0) for r in rewards) for row in range(len(rows))]
    return RewardScores(by_name, total, metrics, extras)


def _filled(values: list[float | None], documents: Sequence[str]) -> list[float | None]:
    """Replace None by the mean of its document's other summaries, or else of the batch. A 0 would be a penalty."""
    known = [(document, value) for document, value in zip(documents, values, strict=True) if value is not None]
    filled = list(values)
    for at in (at for at, value in enumerate(values) if value is None and known):
        peers = [value for document, value in known if document == documents[at]]
        filled[at] = fmean(peers or [value for _, value in known])
    return filled


def _with_retries(reward: Reward, inputs: Mapping[str, Any], rows: Sequence[str]) -> _Result:
    for attempt in range(reward.retries):
        try:
            return _call(reward, inputs)
        except Exception as error:
            pause = min(2**attempt, _LONGEST_PAUSE)
            log.warning(f"reward {reward.name} {describe_failure(error)}. It is tried again in {pause} s.")
            time.sleep(pause)
    try:
        return _call(reward, inputs)
    except Exception as error:
        if reward.checks_claims and isinstance(error, ErosError):  # No row is at fault, and a judge's calls cost.
            raise RewardError(f"reward {reward.name}: {error}") from error
        if reward.timeout and isinstance(error, TimeoutError):
            raise RewardError(
                f"reward {reward.name} timed out on {_batch(rows)}. Raise its timeout, or give it more retries."
            ) from error
        raise RewardError(
            f"reward {reward.name} {describe_failure(error)} on {_failing_row(reward, inputs, rows)}. "
            "Mend it, or return None for such rows. If the failure passes, give it retries."
        ) from error


def _call(reward: Reward, inputs: Mapping[str, Any]) -> _Result:
    """Call the reward once. The call logs to its own result, so a failed try leaves nothing behind."""
    result = _Result()
    # TRL's trainers pass their own loggers. A column of the data must not take their place.
    inputs = {**inputs, **{name: getattr(result, name) for name in _LOGGERS if not callable(inputs.get(name))}}

    def run() -> Any:
        values = reward(inputs)
        if inspect.isawaitable(values):
            values = asyncio.run_coroutine_threadsafe(asyncio.wait_for(values, reward.timeout), _event_loop()).result()
        return list(values) if inspect.isgenerator(values) else values

    result.values = _with_timeout(reward.timeout, run) if reward.timeout else run()
    return result


def _with_timeout(seconds: float, work: Callable[[], Any]) -> Any:
    """Run `work` with a timeout, in a daemon thread: Python cannot stop a call, and waits for pool threads at exit."""
    future = Future[Any]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result(seconds)


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the one event loop, since clients are tied to theirs. It has a thread, as notebooks run their own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _failing_row(reward: Reward, inputs: Mapping[str, Any], rows: Sequence[str]) -> str:
    """Name the row on which the reward raises, by trying each row alone."""
    for at, row in enumerate(rows):
        try:
            _call(reward, {k: v[at : at + 1] if isinstance(v, list) else v for k, v in inputs.items()})
        except Exception:
            return row
    return _batch(rows)


def _batch(rows: Sequence[str]) -> str:
    return f"the batch of {'; '.join(rows[:4])}{' and more' if len(rows) > 4 else ''}"


def _checked(name: str, values: Any, rows: Sequence[str]) -> list[float | None]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple) or len(values) != len(rows):
        got = f"{len(values)} values" if isinstance(values, list | tuple) else repr(values)[:80]
        raise RewardError(
            f"reward {name} returned {got} for {len(rows)} summaries, on {_batch(rows)}. "
            "Return a list with one number, or None, for each."
        )
    for value, row in zip(values, rows, strict=True):
        if value is not None and not _finite(value):
            raise RewardError(
                f"reward {name} returned {value!r} for {row}. Return a finite number, or None to leave a row out."
            )
    return [value if value is None or isinstance(value, Credited) else float(value) for value in values]


def _finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, ValueError):
        return False
