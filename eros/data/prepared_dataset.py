"""Stores a run's tagged, tokenized and labeled examples as a `datasets.Dataset`."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, Features, List, Value, concatenate_datasets
from pydantic import TypeAdapter

import eros_extraction
from eros import distributed
from eros.data.arrow_cache import cached_map, datasets_bars_off, lazy_map
from eros.data.examples import Example, Examples
from eros.data.preparation import Labeling, Prepared, Truncation, label, prepare
from eros.data.repair import Repair
from eros.data.vocabulary import Vocabulary
from eros.data.windows import Reading
from eros.terminal import no_bars
from eros_extraction.batching import typical_by_length
from eros_extraction.entity import Extractor

_INT = Value("int32")
_TEXT = Value("large_string")
_ENTITY = {"text": _TEXT, "label": _TEXT, "start": _INT, "end": _INT}
_CANDIDATE = {"entity": _ENTITY, "positions": List(_INT), "spellings": List(List(_INT))}
_CUT = {"tokens_cut": _INT, "mentions_cut": _INT}
_SOURCE = {"ids": List(_INT), "windows": List(_INT), "candidates": List(_CANDIDATE), "read": List(List(_INT)), **_CUT}
_TARGET = {"actions": List(_INT), "places": List(List(List(_INT))), "relevant": List(Value("bool")), **_CUT}
_TARGET |= {"masked": List(List(_INT)), "repairs": List(dict.fromkeys(["kind", "before", "after"], _TEXT))}
# `id` and `origin` are JSON: an id can be a number, and a file's name need not be valid Unicode.
_EXAMPLE = dict.fromkeys(["id", "origin", "document", "summary"], _TEXT) | {"failed_claims": List(_TEXT)}
_TAGGED = dict.fromkeys(["source_entities", "reference_entities"], List(_ENTITY))
FEATURES = Features({**_EXAMPLE, **_TAGGED, "source": _SOURCE, "target": _TARGET})
_RECORDS = TypeAdapter(list[Prepared], config={"arbitrary_types_allowed": True})
"""The adapter rebuilds the nested records from the dicts and lists that Arrow returns."""
_DOCUMENT = object()
_SUMMARY = object()
_ROWS_PER_WORKER = 256
"""Tagging fewer rows than this takes less time than starting a process."""


@dataclass(frozen=True)
class Preparation:
    """Maps a batch of examples to the columns of `FEATURES`. The fields are the options of `prepare` and `label`."""

    extractor: Extractor
    vocabulary: Vocabulary
    reading: Reading
    tag_sources: bool = True
    by_reference: bool = False
    labeling: Labeling | None = None
    """If this is None, the rows get no targets."""

    def __call__(self, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        given = [_example(dict(zip(batch, values, strict=True)), {}) for values in zip(*batch.values(), strict=True)]
        tools = self.extractor, self.vocabulary, self.reading
        with no_bars():
            ready = prepare(given, *tools, self.tag_sources, Truncation(""), self.by_reference)
            targets = label(ready, self.vocabulary, self.labeling, self.extractor.spec) if self.labeling else None
        return {
            **batch,
            "source_entities": [list(map(asdict, row.source_entities)) for row in ready],
            "reference_entities": [list(map(asdict, row.reference_entities)) for row in ready],
            "source": [asdict(row.source) for row in ready],
            "target": list(map(asdict, targets)) if targets else [None] * len(ready),
        }

    @property
    def fingerprint(self) -> str:
        """Hash everything that the result depends on, apart from the rows."""
        tokenizer = self.vocabulary.tokenizer
        tokens = tokenizer.backend_tokenizer.to_str(), sorted(tokenizer.all_special_ids), tokenizer.chat_template
        model = tokens, self.vocabulary.size, self.vocabulary.end_id, self.reading
        options = self.extractor.fingerprint, self.tag_sources, self.by_reference, self.labeling
        return hashlib.sha256(ascii([_code_stamp(), model, options]).encode()).hexdigest()


class PreparedDataset(Sequence[Prepared]):
    """Serves prepared rows. The table's own `cells` stay outside Arrow, so that rewards get their exact types."""

    def __init__(self, dataset: Dataset, cells: dict[str, list[Any]], sizes: list[int], scratch: object = None) -> None:
        """Keep the rows, and the temporary folder `scratch`, if any, that holds the files of `dataset`."""
        self.dataset = dataset
        self._cells = cells
        self._sizes = sizes
        self._scratch = scratch

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, at: Any) -> Any:
        return self.__getitems__(range(len(self))[at]) if isinstance(at, slice) else self._row(at, self.dataset[at])

    def __getitems__(self, places: Sequence[int]) -> list[Prepared]:
        """Return several rows. A `DataLoader` calls this, so that rows prepared on demand are tagged together."""
        return list(map(self._row, places, self.dataset.__getitems__(list(places)))) if places else []

    def _row(self, at: int, row: dict[str, Any]) -> Prepared:
        texts = {id(_DOCUMENT): row["document"], id(_SUMMARY): row["summary"]}
        cells = {name: texts.get(id(column[at]), column[at]) for name, column in self._cells.items()}
        row["source"]["ids"] = np.array(row["source"]["ids"], np.int32)
        return _RECORDS.validate_python([row | {"example": _example(row, cells)}])[0]

    def typical(self, count: int) -> list[int]:
        """Return the places of `count` rows, from short to long, on which work takes as long as on the average row."""
        return typical_by_length(self._sizes, count)

    def select(self, places: Sequence[int]) -> "PreparedDataset":
        cells = {name: [column[at] for at in places] for name, column in self._cells.items()}
        rows = self.dataset.select(places, keep_in_memory=True)
        return PreparedDataset(rows, cells, [self._sizes[at] for at in places], self._scratch)

    def repairs(self) -> Iterator[tuple[str, list[Repair]]]:
        """Yield each row's origin, with the repairs of its reference."""
        for origin, repairs in self._columns("target.repairs"):
            yield origin, [Repair(**repair) for repair in repairs]

    def truncation(self, part: str, truncation: Truncation) -> Truncation:
        """Add to `truncation` what was cut from `part`, which is `source` or `target`."""
        for row in self._columns(*(f"{part}.{name}" for name in _CUT)):
            truncation.count(*row)
        return truncation

    def _columns(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """Yield each row's origin and the named fields, without building the rest of the row."""
        table = self.dataset.with_format("arrow").select_columns(["origin", "source", "target"])[:].flatten()
        origins = map(json.loads, table["origin"].to_pylist())
        return zip(origins, *(table[name].to_pylist() for name in names), strict=True)


def prepare_dataset(
    examples: Examples, preparation: Preparation, *, keep_cells: bool = False, lazy: bool = False, workers: int = 0
) -> PreparedDataset:
    """Prepare the rows now, shared among the ranks and their `workers`, or on demand if `lazy`."""
    content = hashlib.sha256(preparation.fingerprint.encode())
    cells: dict[str, list[Any]] = {}
    sizes: list[int] = []

    def rows() -> Iterator[dict[str, Any]]:
        for e in examples:
            row = {name: getattr(e, name) for name in _EXAMPLE} | {
                "id": json.dumps(e.id),
                "origin": json.dumps(e.origin),
            }
            content.update(ascii(row).encode())
            sizes.append(e.size)
            for name, cell in e.row.items() if keep_cells else ():
                in_arrow = _DOCUMENT if cell is e.document else _SUMMARY if cell is e.summary else cell
                cells.setdefault(name, []).append(in_arrow)
            yield row

    scratch = tempfile.TemporaryDirectory(prefix="eros-rows-", ignore_cleanup_errors=True)
    with datasets_bars_off():
        table = Dataset.from_generator(rows, Features(_EXAMPLE), cache_dir=scratch.name, fingerprint="examples")
    if lazy:
        return PreparedDataset(lazy_map(table, preparation), cells, sizes, scratch)
    count = min(distributed.world_size(), len(table))
    workers = min(workers, len(table) // count // _ROWS_PER_WORKER)
    shares = {}
    with scratch:
        # Each rank maps its own share first, and then finds the others' in the cache.
        for share in sorted(range(count), key=lambda share: share != distributed.rank()):
            name = f"{content.hexdigest()[:40]}-{share}-of-{count}"
            shares[share] = cached_map(table.shard(count, share), preparation, FEATURES, name, workers)
    return PreparedDataset(concatenate_datasets([shares[share] for share in range(count)]), cells, sizes)


def _example(row: dict[str, Any], cells: dict[str, Any]) -> Example:
    given = json.loads(row["id"]), row["document"], json.loads(row["origin"]), row["summary"]
    return Example(*given, row=cells, failed_claims=tuple(row["failed_claims"]))


@cache
def _code_stamp() -> str:
    """Hash the code that prepares rows, so that no release reads the rows that another release cached."""
    folders = Path(__file__).parent, Path(eros_extraction.__file__).parent
    files = sorted(path for folder in folders for path in folder.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
