"""A large table's rows, each prepared only when a step takes it. The entity cache keeps the slow part."""

import pickle
import tempfile
from array import array
from collections.abc import Sequence
from typing import Any
from weakref import finalize

from eros.data.alignment import align_source
from eros.data.examples import Example, Examples
from eros.data.preparation import Prepared, Truncation, prepare
from eros.data.tagging_ahead import TaggingAhead
from eros.data.vocabulary import Vocabulary
from eros.data.windows import Reading
from eros.terminal import no_bars
from eros_extraction.entity import Extractor


class LazyRows(Sequence[Prepared]):
    """The rows wait in a file without a name, which goes with the process."""

    def __init__(
        self, examples: Examples, extractor: Extractor, vocabulary: Vocabulary, reading: Reading, workers: int
    ) -> None:
        self._tools, self.ahead = (extractor, vocabulary, reading), TaggingAhead(extractor, workers)
        self._file, self._starts = tempfile.TemporaryFile(), array("q")  # noqa: SIM115
        finalize(self, self._file.close)
        self._examples = examples
        for row in examples.rows():
            self._starts.append(self._file.tell())
            pickle.dump(row, self._file)
        self.cuts = Truncation.of_documents(reading)
        """Of the rows taken so far."""

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, at: Any) -> Any:
        return self.take(range(len(self))[at]) if isinstance(at, slice) else self.take([at])[0]

    def take(self, rows: Sequence[int], then: Sequence[int] = ()) -> list[Prepared]:
        """`then` are those that will be taken next. The first cut is reported at once."""
        self.ahead.finish()
        self.ahead.start([self._example(at).document for at in then])
        any_cut = self.cuts.cut
        with no_bars():
            ready = prepare(list(map(self._example, rows)), *self._tools, truncation=self.cuts)
        if not any_cut:
            self.cuts.report()
        return ready

    def truncation(self, part: str, truncation: Truncation) -> Truncation:
        """Of all the documents, which it tokenizes but does not tag."""
        for example in map(self._example, range(len(self))):
            truncation.count(
                example.origin, align_source(self._tools[1], example.document, [], self._tools[2]).tokens_cut, 0
            )
        return truncation

    def _example(self, at: int) -> Example:
        self._file.seek(self._starts[at])
        return self._examples.example(*pickle.load(self._file))
