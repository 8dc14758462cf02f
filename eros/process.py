"""Sets up a process that runs one of our commands. As a library, eros only calls `return_freed_memory`."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from eros.terminal import log, show_messages
from eros_extraction.errors import ErosError

_M_MMAP_THRESHOLD = -3
_M_TRIM_THRESHOLD = -1
_HUGE_PAGE = 2**21
_LARGEST_IN_HEAP = 32 * 2**20
_AMPLE_MEMORY = 6 * 2**30
"""Tensors differ in size from step to step, so the heap's holes add up. Up to this size they may stay."""
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def as_command() -> Iterator[None]:
    """Messages go to standard error, and a fault that the user can mend ends the process without a traceback."""
    show_messages()
    use_huge_pages()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _tune_allocator()
    # torch and transformers make millions of objects that stay. Going through them took a quarter of a short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ErosError, OSError) as error:
        if os.environ.get("EROS_TRACEBACK"):
            raise
        log.error(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        log.error("interrupted.")
        sys.exit(130)


def use_huge_pages() -> None:
    """Have torch ask Linux for huge pages, which make large tensors quick to map. Call this before the first tensor."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def quiet_libraries() -> None:
    """transformers draws a bar for every load and save, across ours. Downloads keep theirs."""
    from huggingface_hub.constants import HF_HUB_DISABLE_PROGRESS_BARS
    from huggingface_hub.utils import enable_progress_bars
    from transformers.utils.logging import disable_progress_bar

    if HF_HUB_DISABLE_PROGRESS_BARS is not False:
        disable_progress_bar()
    if HF_HUB_DISABLE_PROGRESS_BARS is None:
        enable_progress_bars()


def return_freed_memory(device_type: str) -> None:
    """Give the kernel the holes in glibc's heap, if the process is large. Mapping them again slows the next step."""
    is_large = psutil.Process().memory_info().rss > min(_AMPLE_MEMORY, psutil.virtual_memory().total / 3)
    if device_type == "cpu" and is_large and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_memory() -> int:
    """Return the most bytes that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def use_mmap_for_tensors() -> None:
    """Have glibc allocate large tensors by mmap. This is slower, but micro-batches no longer fragment the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _HUGE_PAGE)


def _tune_allocator() -> None:
    """glibc's heap keeps small tensors' memory, which the kernel would have to zero anew for each.

    The largest tensors are mapped instead. In the heap they would leave holes, and a run would grow without end.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
