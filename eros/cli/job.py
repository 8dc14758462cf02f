"""Shares a command's rows among the processes, writes the results in order, and resumes a stopped job."""

import logging
import math
import os
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import torch
from accelerate import PartialState
from transformers import set_seed

from eros import distributed
from eros.cli.job_record import JobRecord, row_digest
from eros.cli.output import emit
from eros.data.examples import Example
from eros.data.tables import json_line, load_cell
from eros.data.traced_text import supported_entities
from eros.generation.summary import Summary
from eros.locks import holding
from eros.terminal import log, speaks
from eros_extraction.errors import ErosError
from eros_extraction.support import supports

Results = Iterator[tuple[Example, Summary]]
Work = Callable[[Sequence[Example]], Results]
_REFUSED_ENDINGS = (".gz", ".bz2", ".xz", ".zst", ".zip", ".csv", ".tsv", ".xlsx", ".parquet")
_ALL_ROW_FLAGS = ("html", "sheet", "score")
_ROWS_PER_CHUNK = 64
_WAIT_SECONDS = 6 * 3600
"""The processes wait this long for the slowest one to finish its share."""
_ROW_START = b'{"id": '


def join_processes(args: Namespace) -> None:
    """Under `accelerate launch`, connect the processes, and let each use its own device and warn of its own rows."""
    if distributed.world_size() > 1:
        distributed.fall_back_to_cpus()
        args.device = str(PartialState(cpu=args.device == "cpu" or not torch.accelerator.is_available()).device)
        distributed.connect(_WAIT_SECONDS)
        log.setLevel(min(log.level, logging.WARNING))


def exit_unless_main_process() -> None:
    distributed.disconnect()
    if not distributed.is_main_process():
        sys.exit(0)


def outcome_of(row_id: str | int, row: dict[str, Any]) -> dict[str, Any]:
    """Keep only the fields of an output row that the exit status and the closing messages depend on."""
    unsupported = [entity["text"] for entity in row.get("entities", ()) if not entity["supported"]]
    flags: dict[str, Any] = {name: row[name] for name in ("verdict", "faithful", "unmet") if name in row}
    return {"id": row_id, "unsupported": unsupported, **flags}


def _may_be_about(row: dict[str, Any], example: Example) -> bool:
    """Tell whether the example has the stored row's document and reference, as far as both have them."""
    reference = row.get("original", row.get("summary"))
    return row.get("document", example.document) == example.document and example.summary in (None, reference)


def _row_fits(row: dict[str, Any], example: Example) -> bool:
    """Tell whether all that a stored row quotes is in its example. This check stands in for a missing job record."""
    quotes = [quote for claim in row.get("claims", ()) for quote in claim["evidence"]]
    return (
        _may_be_about(row, example)
        and example.prediction in (None, row.get("prediction"))
        and all(supports(example.document, entity) for entity in supported_entities(row.get("entities", ())))
        and all(example.document[quote["start"] : quote["end"]] == quote["text"] for quote in quotes)
    )


class Job(ExitStack):
    """Writes the rows of `--output`. Used as a context, a job locks that file against other jobs.

    `earlier` has the outcomes of the rows that `--resume` found in the file, and `left` has the examples still to do.
    """

    def __init__(
        self, args: Namespace, examples: Sequence[Example], fields: set[str], may_change: Container[str] = ()
    ) -> None:
        """Check the job's flags. Every row has the `fields`, and `--resume` may change the options `may_change`."""
        super().__init__()
        self.args = args
        self._fields = fields
        self._may_change = may_change
        self.path: Path | None = args.output
        self.examples = examples
        self.left = list(examples)
        self.earlier: list[dict[str, Any]] = []
        self._unwritten = defaultdict[str, deque[Example]](deque)
        for example in examples:
            self._unwritten[json_line(example.id)].append(example)
        self._complete_bytes: int | None = None
        self._record: JobRecord | None = None
        if args.resume and not self.path:
            raise ErosError("--resume continues the file of --output. Give --output too.")
        if args.resume and (flag := next((name for name in _ALL_ROW_FLAGS if getattr(args, name, None)), None)):
            raise ErosError(f"--{flag} needs every row, and --resume skips finished rows. Give only one of the two.")
        if self.path and self.path.suffix.lower() in _REFUSED_ENDINGS:
            raise ErosError(f"the rows are written as plain JSON Lines. End the name {self.path} in .jsonl.")

    def __enter__(self) -> Self:
        if self.path and (self.path.is_file() or not self.path.exists()):  # A pipe cannot be resumed.
            with ExitStack() as stack:
                if speaks():
                    taken = f"another job is writing {self.path}. Stop it, or name another file."
                    stack.enter_context(holding(self.path.with_name(f".{self.path.name}.lock"), taken))
                self._record = JobRecord(self.args, self.examples)
                if self.path.exists() and self.path.stat().st_size:
                    self._resume(self.path, self._record)
                self.push(stack.pop_all())
        return self

    def _resume(self, path: Path, record: JobRecord) -> None:
        if not self.args.resume:
            raise ErosError(f"{path} is not empty. Add --resume to continue it, or name another file.")
        digests = record.earlier_digests(self._may_change) if record.path.exists() else None
        for number, row in self._rows(path):
            key = json_line(row.get("id"))
            waiting = self._unwritten[key]
            if row and not waiting:
                raise ErosError(f"{path} has the id {key}, which the input lacks. Name another file to write.")
            if not self._fields <= row.keys():
                raise ErosError(f"{path}, line {number}: eros did not write it for this command. Name another file.")
            at = next((at for at, example in enumerate(waiting) if _may_be_about(row, example)), 0)
            if digests is None:
                is_same = _row_fits(row, waiting[at])
            else:
                is_same = at < len(digests[key]) and digests[key].pop(at) == row_digest(waiting[at])
            del waiting[at]
            if not is_same:
                raise ErosError(
                    f"{path}: the input's row with the id {key} is not the text that it was. Name another file."
                )
            self.earlier.append(outcome_of(row["id"], row))
        if digests is None and self.earlier:
            log.warning(f"without {record.path}, eros cannot tell whether the model and the options are the same.")
        left = {id(example) for waiting in self._unwritten.values() for example in waiting}
        self.left = [example for example in self.examples if id(example) in left]
        log.info(f"{len(self.earlier)} rows are in {path} already, and {len(self.left)} are left.")

    def _rows(self, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each line's number and its row, which is empty if it is no job's. An unfinished last line is left."""
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                is_ours = _ROW_START.startswith(line[: len(_ROW_START)]) and (number > 1 or not line.endswith(b"}"))
                if not line.endswith(b"\n") and is_ours:
                    self._complete_bytes = file.tell() - len(line)
                elif line.strip():
                    row = load_cell(line.decode(errors="replace")) if line.startswith(_ROW_START) else None
                    yield number, row if isinstance(row, dict) else {}

    def write(self, example: Example, fields: dict[str, Any]) -> None:
        row = {"id": example.id, **fields}
        if self.path is None:
            emit(json_line(row))
            return
        waiting = self._unwritten[json_line(example.id)]
        if waiting[0] is not example:  # An earlier row with this id has failed, and --resume must tell the two apart.
            row["document"] = example.document
        waiting.remove(example)
        if self._record:
            self._record.write()
            self._record = None
        if self._complete_bytes is not None:  # The job was stopped in the middle of a line.
            os.truncate(self.path, self._complete_bytes)
            self._complete_bytes = None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json_line(row) + "\n")

    def results(self, work: Work, seed: int | None = None) -> Results:
        """Run `work` on each process's share of the rows, and yield all results in order on the main process.

        `work` may leave rows out. Give `seed` if `work` samples.
        """
        ranks = distributed.world_size()
        places = {id(example): at for at, example in enumerate(self.left)}
        if seed is not None:
            stream = self._seeded(work, seed, places, distributed.rank(), ranks)
        else:
            stream = work(mine) if (mine := self.left[distributed.rank() :: ranks]) else iter(())
        if ranks == 1:
            yield from stream
            return
        waiting = list[tuple[int, Summary]]()
        reached = 0.0
        while reached < math.inf:
            with distributed.synchronized_errors():
                own = [(places[id(example)], summary) for example, summary in islice(stream, _ROWS_PER_CHUNK)]
            parts = distributed.gather_object(own)
            reached = min((part[-1][0] for part in parts if len(part) == _ROWS_PER_CHUNK), default=math.inf)
            waiting = sorted(chain(waiting, *parts), key=lambda pair: pair[0])
            if distributed.is_main_process():
                yield from ((self.left[at], summary) for at, summary in waiting if at <= reached)
            waiting = [pair for pair in waiting if pair[0] > reached]

    def _seeded(self, work: Work, seed: int, left: Container[int], rank: int, ranks: int) -> Results:
        """Run `work` on chunks with a seed each. A resumed job redoes the unfinished chunk, and so samples alike."""
        for start in range(rank * _ROWS_PER_CHUNK, len(self.examples), ranks * _ROWS_PER_CHUNK):
            rows = self.examples[start : start + _ROWS_PER_CHUNK]
            if any(id(example) in left for example in rows):
                set_seed((seed + start) % 2**32)
                yield from ((example, summary) for example, summary in work(rows) if id(example) in left)
