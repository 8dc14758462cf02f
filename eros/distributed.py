"""The processes of one run: who this is, and how they share results and errors. With one, all of it is a no-op."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import distributed as dist

from eros.signals import Stopped, signals
from eros_extraction.errors import ErosError, first_line

T = TypeVar("T")

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.5
_control_group: Any = None
"""A Gloo group. Unlike NCCL, it notices at once that a process is gone, and it takes no GPU memory."""


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if launched() else 1


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if launched() else 0


def is_main_process() -> bool:
    return rank() == 0


def launched() -> bool:
    """Whether torchrun started this process, as `accelerate launch` has it do for several."""
    return "LOCAL_RANK" in os.environ


def fall_back_to_cpus() -> None:
    """Without this, Accelerate lets ranks that find no GPU each run alone. A config file cannot set it."""
    if launched() and not torch.accelerator.is_available():
        os.environ["ACCELERATE_USE_CPU"] = "true"


def connect(timeout_seconds: float) -> None:
    """Call it once Accelerate has set up the default group."""
    global _control_group
    if world_size() == 1 or _control_group is not None:
        return
    if not dist.is_initialized() or dist.get_world_size() != world_size():
        raise ErosError(
            f"the {world_size()} processes have not joined. Launch them with a file of accelerate_configs/."
        )
    _control_group = dist.new_group(backend="gloo", timeout=timedelta(seconds=timeout_seconds))


def disconnect() -> None:
    """At the end of a command. Left to the interpreter's exit, a group's threads can abort the process."""
    global _control_group
    if dist.is_available() and dist.is_initialized():
        gather_object(None)
        _control_group = None
        dist.destroy_process_group()


def shard(size: int) -> range:
    """This rank's indices among `size` items. The first ranks take the remainder, and the last may get none."""
    each, extra = divmod(size, world_size())
    start = rank() * each + min(rank(), extra)
    return range(start, start + each + (rank() < extra))


def gather_object(value: T) -> list[T]:
    """Each rank's `value`, in order. Every rank must call it."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    try:
        dist.all_gather_object(values, value, group=_control_group)
    except RuntimeError as error:
        raise ErosError(
            f"another process is gone, or has been silent for ddp_timeout ({first_line(error):.200}). "
            "See its error, and go on with --resume_from_checkpoint last."
        ) from error
    return values


@contextmanager
def synchronized_errors() -> Iterator[None]:
    """Around work that each rank does alone: if it fails on one, all raise, and none is left waiting.

    An error of ours is raised as it is. Any other keeps its traceback on its own rank.
    """
    try:
        yield
    except (Exception, Stopped) as error:
        ours = isinstance(error, ErosError | Stopped)
        failure = error if ours else ErosError(f"process {rank()} raised {type(error).__name__}: {first_line(error)}")
        first = next(found for found in gather_object(failure) if found)
        if ours and type(first) is not type(error):
            raise first from error  # All must react alike.
        raise
    if other := next((found for found in gather_object(None) if found), None):
        raise other


def on_main_process(work: Callable[[], T]) -> T:
    """Do long work on the first rank, and return its result on all. The others wait for longer than `ddp_timeout`."""
    if world_size() == 1:
        return work()
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(lambda: work() if is_main_process() else None)
        while not all(gather_object(result.done())):
            wait([result], _SECONDS_BETWEEN_SIGNS_OF_LIFE)
    with synchronized_errors():
        result.result()
    return cast(T, gather_object(result.result())[0])


@contextmanager
def rank_local() -> Iterator[None]:
    """Around a rank's own share of work that changes no weight. An error or a signal on one rank ends it on all."""
    with synchronized_errors(), signals.abandonable():
        yield


def gather_list(own: Iterable[T]) -> list[T]:
    """All ranks' items, in order. Every rank must call it."""
    return [item for part in gather_object(list(own)) for item in part]
