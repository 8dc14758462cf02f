"""Worker processes that fill the entity cache, so that documents are tagged by the time that they are prepared.

They only ever make a cache hit of a miss. So a run is the same with any number of them, and if they fail.
"""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, Self

from joblib.externals.loky import ProcessPoolExecutor  # Unlike multiprocessing's, it does not run a script again.

from eros.data.entity_cache import cached_entities
from eros.terminal import log, no_bars
from eros_extraction.entity import Extractor
from eros_extraction.loader import load_extractor, parse_spec

_TEXTS_PER_TASK = 8
_ON_A_CPU = ("spacy", "terms")
"""The other taggers run on the device, or are functions whose results another process cannot reuse."""


class TaggingAhead:
    def __init__(self, extractor: Extractor, workers: int) -> None:
        able = workers and all(part.kind in _ON_A_CPU for part in parse_spec(extractor.spec))
        self.spec, self.workers, self._pool = extractor.spec, workers if able else 0, None
        self._tasks: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool, self._tasks = None, []

    def start(self, texts: Sequence[str]) -> None:
        if self.workers:
            pool: Any = self._pool or ProcessPoolExecutor(self.workers, env={"OMP_NUM_THREADS": "1"})
            size = min(_TEXTS_PER_TASK, len(texts) // self.workers) or 1
            self._pool = pool
            self._tasks += [pool.submit(_tag, self.spec, texts[at : at + size]) for at in range(0, len(texts), size)]

    def finish(self) -> None:
        """Wait for what was started."""
        done, self._tasks = wait(self._tasks).done, []
        if error := next(filter(None, (task.exception() for task in done)), None):
            log.warning(f"a worker failed to tag documents ({error!r:.200}), so this process tags them all.")
            self.workers = 0


@cache
def _extractor(spec: str) -> Extractor:
    return load_extractor(spec)


def _tag(spec: str, texts: Sequence[str]) -> None:
    with no_bars():
        cached_entities(_extractor(spec), texts)
