"""A command's rows: shared among the processes, written in order, and taken up where an earlier job stopped."""

import json
import logging
import math
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from eros.cli.output import emit
from eros.data.examples import Example
from eros.data.tables import json_line
from eros.generation.summary import Summary
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_extraction.text import read_bytes

Results = Iterator[tuple[Example, Summary]]
_ROWS_PER_TURN = 64
_WAIT_SECONDS = 6 * 3600
"""For the slowest process's share."""
_OPENING = b'{"id": '


def join_processes(args: Namespace) -> None:
    """Under `accelerate launch`, give each its device. Each warns of its own rows."""
    import torch
    from accelerate import PartialState

    from eros import distributed

    if distributed.world_size() > 1:
        distributed.fall_back_to_cpus()
        args.device = str(PartialState(cpu=args.device == "cpu" or not torch.accelerator.is_available()).device)
        distributed.connect(_WAIT_SECONDS)
        log.setLevel(min(log.level, logging.WARNING))


def leave_to_the_first() -> None:
    from eros import distributed

    distributed.disconnect()
    if not distributed.is_main_process():
        sys.exit(0)


class Job:
    """`earlier` are the rows that `--resume` found in `--output`, and `left` the examples that it lacks."""

    def __init__(self, args: Namespace, examples: Sequence[Example], needing_all: Sequence[str]) -> None:
        """`needing_all` are the flags whose result would be partial in a resumed job."""
        self.path: Path | None = args.output
        if args.resume and not self.path:
            raise ErosError("--resume goes on with the file of --output. Name that.")
        if args.resume and (flag := next((name for name in needing_all if getattr(args, name)), None)):
            raise ErosError(f"--{flag} needs every row, and --resume leaves out those that are done. Keep one.")
        data = read_bytes(self.path) if self.path and self.path.is_file() else b""
        if data and not args.resume:
            raise ErosError(f"{self.path} is not empty. Add --resume to go on with it, or name another file.")
        lines = data.splitlines(keepends=True)
        torn = lines.pop() if lines and not lines[-1].endswith((b"\n", b"\r")) else b""
        self.earlier = [self._row(line, number) for number, line in enumerate(lines, 1) if line.strip()]
        if not _OPENING.startswith(torn[: len(_OPENING)]) or (torn.endswith(b"}") and not lines):
            self._row(torn, len(lines) + 1)
        self._whole_bytes = len(data) - len(torn) if torn else None
        done = Counter(json_line(row["id"]) for row in self.earlier)
        self.left = []
        for example in examples:
            done[key := json_line(example.id)] -= 1
            self.left += [example] * (done[key] < 0)
        if strange := next(iter(+done), None):
            raise ErosError(f"{self.path} has the id {strange}, which the input lacks. Name another file to write.")
        if self.earlier:
            log.info(f"{len(self.earlier)} rows are in {self.path} already, and {len(self.left)} are left.")

    def _row(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not line.startswith(_OPENING) or row is None or not {"prediction", "entities"} <= set(row):
            raise ErosError(f"{self.path}, line {number}: eros did not write it. Name another file to write.")
        return row

    def write(self, example: Example, fields: dict[str, Any]) -> None:
        line = json_line({"id": example.id, **fields})
        if self.path is None:
            emit(line)
            return
        if self._whole_bytes is not None:  # The job was stopped in the middle of a line.
            os.truncate(self.path, self._whole_bytes)
            self._whole_bytes = None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(line + "\n")

    def results(self, work: Callable[[Sequence[Example]], Results]) -> Results:
        """Each process does `work` on its share, and the first yields all, in order. `work` may leave rows out."""
        from eros import distributed

        ranks = distributed.world_size()
        places = {id(example): at for at, example in enumerate(self.left)}
        stream = work(mine) if (mine := self.left[distributed.rank() :: ranks]) else iter(())
        if ranks == 1:
            yield from stream
            return
        waiting = list[tuple[int, Summary]]()
        reached = 0.0
        while reached < math.inf:
            with distributed.synchronized_errors():
                own = [(places[id(example)], summary) for example, summary in islice(stream, _ROWS_PER_TURN)]
            parts = distributed.gather_object(own)
            reached = min((part[-1][0] for part in parts if len(part) == _ROWS_PER_TURN), default=math.inf)
            waiting = sorted(chain(waiting, *parts), key=lambda pair: pair[0])
            if distributed.is_main_process():
                yield from ((self.left[at], summary) for at, summary in waiting if at <= reached)
            waiting = [pair for pair in waiting if pair[0] > reached]
