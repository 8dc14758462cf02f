"""Ctrl-C and SIGTERM during training: noted when they come, and acted on where the run can be saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn


class Stopped(BaseException):
    """Like KeyboardInterrupt, it passes through a plugin's `except Exception`."""

    def end_process(self) -> NoReturn:
        raise KeyboardInterrupt() if self.args[0] == signal.SIGINT else SystemExit(128 + self.args[0]) from None


class Signals:
    def __init__(self) -> None:
        self._received: int | None = None
        self.at_once = False
        """Set during work that changes no weight. A signal then ends that work, since a launcher waits only seconds."""

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Only the main thread gets signals, and one that is ignored, as in a background job, stays so."""
        wanted = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        numbers = [number for number in wanted if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            self._received = None
            for number, handler in before.items():
                signal.signal(number, handler)

    def check(self) -> None:
        if self._received:
            raise Stopped(self._received)

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        before = self.at_once
        self.at_once = True
        try:
            self.check()
            yield
        finally:
            self.at_once = before

    def _note(self, number: int, frame: object) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C. A launcher's SIGTERM after the first is no such wish.
        self._received = self._received or number
        if self.at_once:
            self.at_once = False
            self.check()


signals = Signals()
"""There is one, as a process has one handler for a signal."""


def shield_workers(loader: Any) -> Any:
    """Take a loader's workers out of the process group, which gets signals. Their death would end a run unsaved."""
    base = getattr(loader, "base_dataloader", loader)
    base.worker_init_fn = partial(_start_worker, base.worker_init_fn)
    return loader


def _start_worker(then: Callable[[int], None] | None, number: int) -> None:
    if os.name == "posix":
        os.setpgrp()
    if then:
        then(number)
