"""Runs concurrent requests in shared batches, on one thread."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from traceback import format_tb

from fastapi import HTTPException

from eros.server.schemas import MAX_DOCUMENTS
from eros.terminal import log, no_bars
from eros_extraction.errors import ErosError


class Batcher:
    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1)
        self.queue: dict[Future, tuple[list, tuple[Callable, dict]]] = {}

    async def __call__(self, work: Callable, rows: list, options: dict) -> list:
        """Return `work(rows, **options)`. Requests with equal `work` and `options` share one call."""
        if len(rows) + sum(len(held) for held, _ in self.queue.copy().values()) > MAX_DOCUMENTS:
            raise HTTPException(429, "the queue is full. Try again later.", {"Retry-After": "1"})
        future = Future[list]()
        self.queue[future] = rows, (work, options)
        future.add_done_callback(self.queue.pop)
        self.thread.submit(self._run_oldest)
        return await asyncio.wrap_future(future)

    def _run_oldest(self) -> None:
        seen = 0
        while seen < len(queue := self.queue.copy()):  # Wait until requests stop arriving, so that batches fill.
            seen = len(queue)
            time.sleep(0.01)
        if queue:
            _, oldest = next(iter(queue.values()))
            self._run({future: rows for future, (rows, call) in queue.items() if call == oldest}, *oldest)

    @no_bars()
    def _run(self, requests: dict[Future, list], work: Callable, options: dict) -> None:
        """Answer the requests. After an error, run each request alone, so that only the faulty ones fail."""
        try:
            results = iter(work([row for rows in requests.values() for row in rows], **options))
            for future, rows in requests.items():
                future.set_result([next(results) for _ in rows])
        except Exception as error:
            if not isinstance(error, ErosError):  # The error's message is not logged, since it may quote a document.
                log.error(f"{type(error).__name__}\n{''.join(format_tb(error.__traceback__))}")
            if len(requests) == 1:
                [future] = requests
                future.set_exception(HTTPException(422 if isinstance(error, ErosError) else 500, str(error)))
        for future, rows in requests.items():
            if not future.done():
                self._run({future: rows}, work, options)
