"""Calls each reward on a batch, checks what comes back, and adds it up."""

import asyncio
import inspect
import math
import threading
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from eros.extraction.errors import ErosError
from eros.extraction.plugins import describe_failure
from eros.rewards.plugin import Reward


class RewardError(ErosError):
    """A reward failed on a batch."""


@dataclass(frozen=True)
class RewardScores:
    by_name: dict[str, list[float | None]]
    """Each reward's value for each row, unweighted. None leaves the row out."""
    total: list[float]
    """Their weighted sum."""
    metrics: list[dict[str, float | None]]
    """What the rewards gave to `log_metric`."""
    extras: dict[str, list[Any]]
    """The columns that they gave to `log_extra`."""


def score(rewards: Sequence[Reward], inputs: Mapping[str, Any], rows: Sequence[str]) -> RewardScores:
    """`inputs` are the keyword arguments on offer, and `rows` says where each row came from.

    Raises RewardError, naming the reward and the row, if one raises or returns anything but a number or None a row.
    """
    metrics: list[dict[str, float | None]] = []
    extras: dict[str, list[Any]] = {}
    loggers = {
        "log_metric": lambda name, value: metrics.append({name: float(value)}),
        "log_extra": lambda column, values: extras.setdefault(column, []).extend(values),
    }
    # TRL's trainers pass their own. A column of the data must not take their place.
    inputs = {**inputs, **{name: own for name, own in loggers.items() if not callable(inputs.get(name))}}
    by_name = {}
    for reward in rewards:
        if missing := reward.required - set(inputs):
            raise RewardError(
                f"reward {reward.name} needs the argument {', '.join(sorted(missing))}. Add a column of that name "
                f"to the data, or give it in the reward's args. On offer: {', '.join(inputs)}."
            )
        try:
            values = _call(reward, inputs)
        except Exception as error:
            raise RewardError(
                f"reward {reward.name} {describe_failure(error)} on {_culprit(reward, inputs, rows)}. "
                "Mend it, or return None for such rows."
            ) from error
        by_name[reward.name] = _checked(reward.name, values, rows)
    total = [sum(r.weight * (by_name[r.name][row] or 0.0) for r in rewards) for row in range(len(rows))]
    return RewardScores(by_name, total, metrics, extras)


def _call(reward: Reward, inputs: Mapping[str, Any]) -> Any:
    values = reward(inputs)
    if inspect.isawaitable(values):
        values = asyncio.run_coroutine_threadsafe(_awaited(values), _event_loop()).result()
    return list(values) if inspect.isgenerator(values) else values


async def _awaited(values: Awaitable[Any]) -> Any:
    return await values


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole run, since clients are tied to theirs; in a thread, since a notebook runs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _culprit(reward: Reward, inputs: Mapping[str, Any], rows: Sequence[str]) -> str:
    """Find the row that raises by trying each alone."""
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
    return [None if value is None else float(value) for value in values]


def _finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, ValueError):
        return False
