"""Run and time a benchmark's work."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

from eros import ErosError
from eros.data.columns import Columns
from eros.data.examples import Example, examples_of
from eros.data.tables import read_table
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries

T = TypeVar("T")
Figures = dict[str, Any]
DEFAULT_MODEL = "facebook/bart-large-cnn"


def first_examples(file: Path, count: int, need: str = "summary") -> list[Example]:
    examples = examples_of(read_table(file, Columns()), Columns(), need=[need])
    if len(examples) < count:
        raise ErosError(f"{file} has {len(examples)} rows, and the benchmark needs {count}.")
    return examples[:count]


def timed(work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Return the result of a call, and the seconds that it took."""
    began = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - began


def timed_as_stock(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Time the other side in eros's process, with the matmul backend that torch has by default."""
    setting = cast(Any, torch.backends.mkldnn).matmul
    chosen, setting.fp32_precision = setting.fp32_precision, "none"
    try:
        return timed(work, *arguments)
    finally:
        setting.fp32_precision = chosen


def in_new_process(work: Callable[..., T], *arguments: Any, as_eros: bool = True) -> T:
    """Call a function in a new process with an empty cache. With `as_eros`, it is set up as eros's commands are."""
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_run, work, arguments, cache, as_eros).result()


def _run(work: Callable[..., T], arguments: tuple[Any, ...], cache: str, as_eros: bool) -> T:
    os.environ["EROS_CACHE"] = cache
    if not as_eros:
        return work(*arguments)
    with as_command():
        quiet_libraries()
        choose_matmul_backend()
        logging.getLogger("eros").setLevel(logging.ERROR)
        return work(*arguments)
