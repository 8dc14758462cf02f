import asyncio
import threading

import pytest

from eros import ErosError
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr("eros_rewards.scores.time.sleep", (seen := []).append)
    return seen


def scored(function, **spec):
    return score(load_rewards([{"name": function, **spec}]), {"completions": ["a", "b"]}, ["row 1", "row 2"])


def failing(times):
    calls = []

    def judge(completions, log_extra):
        calls.append(completions)
        log_extra("try", [len(calls)] * len(completions))
        if len(calls) <= times:
            raise ConnectionError("503")
        return [1.0] * len(completions)

    return judge


def test_a_passing_failure_is_tried_again_and_leaves_no_trace(pauses, caplog):
    scores = scored(failing(2), retries=2)
    assert (scores.total, scores.extras, pauses) == ([1, 1], {"try": [3, 3]}, [1, 2])
    assert caplog.text.count("503") == 2


def test_the_last_failure_stops_the_run():
    with pytest.raises(ErosError, match=r"reward judge .*503"):
        scored(failing(3), retries=2)


def test_a_call_that_hangs_times_out():
    released = threading.Event()

    def hangs(completions):
        released.wait()

    async def awaits(completions):
        await asyncio.Event().wait()

    for function in (hangs, awaits):
        with pytest.raises(ErosError, match=f"{function.__name__} timed out on the batch of row 1; row 2"):
            scored(function, timeout=0.05, retries=1)
    released.set()
    assert scored(failing(0), timeout=60).total == [1, 1]


@pytest.mark.parametrize("spec", [{"retries": -1}, {"retries": 1.5}, {"timeout": 0}, {"timeout": "soon"}])
def test_bad_values_are_refused_by_name(spec):
    with pytest.raises(ErosError, match=f"reward judge: {next(iter(spec))} is"):
        scored(failing(0), **spec)
