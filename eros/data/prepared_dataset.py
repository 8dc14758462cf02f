"""A run's examples, tagged and tokenized, and for SFT labeled, as a `datasets.Dataset`."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, Features, List, Value

import eros_extraction
from eros.data.alignment import Candidate, Source, Target
from eros.data.examples import Example, Examples
from eros.data.preparation import Labeling, Prepared, Truncation, label, prepare
from eros.data.repair import Repair
from eros.data.shard_cache import Batch, cached_map
from eros.data.tagging_ahead import TaggingAhead
from eros.data.vocabulary import Vocabulary
from eros.data.windows import Reading
from eros_extraction.entity import Entity, Extractor

_INT, _TEXT = Value("int32"), Value("large_string")
_ENTITY = {"text": _TEXT, "label": _TEXT, "start": _INT, "end": _INT}
_CANDIDATE = {"entity": _ENTITY, "positions": List(_INT), "spellings": List(List(_INT))}
_CUT = {"tokens_cut": _INT, "mentions_cut": _INT}
_SOURCE = {"ids": List(_INT), "windows": List(_INT), "candidates": List(_CANDIDATE), "read": List(List(_INT)), **_CUT}
_TARGET = {"actions": List(_INT), "places": List(List(List(_INT))), "relevant": List(Value("bool")), **_CUT}
_TARGET |= {"masked": List(List(_INT)), "repairs": List(dict.fromkeys(["kind", "before", "after"], _TEXT))}
# `id` and `origin` are JSON: an id can be a number, and a file's name need not be valid Unicode.
FEATURES = Features(
    {
        **dict.fromkeys(["id", "origin", "document", "summary"], _TEXT),
        **dict.fromkeys(["source_entities", "reference_entities"], List(_ENTITY)),
        "source": _SOURCE,
        "target": _TARGET,
    }
)
_DOCUMENT, _SUMMARY = object(), object()
_WORTH_WORKERS = 256
"""Fewer rows are tagged sooner than a process starts."""


class PreparedDataset(Sequence[Prepared]):
    """`cells` are the table's own columns. Rewards get them as they were, which Arrow cannot promise of every type."""

    def __init__(self, dataset: Dataset, cells: dict[str, list[Any]]) -> None:
        self.dataset, self._cells = dataset, cells

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[number] for number in range(len(self))[at]]
        row = self.dataset[at]
        texts = {id(_DOCUMENT): row["document"], id(_SUMMARY): row["summary"]}
        cells = {name: texts.get(id(column[at]), column[at]) for name, column in self._cells.items()}
        source, target = row["source"], row["target"]
        source["candidates"] = [Candidate(**c | {"entity": Entity(**c["entity"])}) for c in source["candidates"]]
        return Prepared(
            _example(row, cells),
            [Entity(**entity) for entity in row["source_entities"]],
            [Entity(**entity) for entity in row["reference_entities"]],
            Source(**source | {"ids": np.array(source["ids"], np.int32), "read": list(map(tuple, source["read"]))}),
            target and _target(target),
        )

    def repairs(self) -> Iterator[tuple[str, list[Repair]]]:
        """Each row's origin, and what was repaired in its reference."""
        for origin, repairs in self._columns("target.repairs"):
            yield origin, [Repair(**repair) for repair in repairs]

    def truncation(self, part: str, truncation: Truncation) -> Truncation:
        """Count in `truncation` what is cut of `part`, which is `source` or `target`."""
        for row in self._columns(*(f"{part}.{name}" for name in _CUT)):
            truncation.count(*row)
        return truncation

    def _columns(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """Each row's origin and those fields, without building the rest of the row."""
        table = self.dataset.with_format("arrow").select_columns(["origin", "source", "target"])[:].flatten()
        origins = map(json.loads, table["origin"].to_pylist())
        return zip(origins, *(table[name].to_pylist() for name in names), strict=True)


def prepare_dataset(
    examples: Examples,
    extractor: Extractor,
    vocabulary: Vocabulary,
    reading: Reading,
    *,
    tag_sources: bool = True,
    by_reference: bool = False,
    labeling: Labeling | None = None,
    keep_cells: bool = False,
    tag_ahead: TaggingAhead | None = None,
) -> PreparedDataset:
    """The options are those of `prepare` and `label`. Without `labeling`, the rows get no targets."""

    def rows() -> Iterator[dict[str, Any]]:
        for e in examples:
            yield {"id": json.dumps(e.id), "origin": json.dumps(e.origin), "document": e.document, "summary": e.summary}

    def tag_and_tokenize(batch: Batch) -> Batch:
        given = [_example(dict(zip(batch, values, strict=True)), {}) for values in zip(*batch.values(), strict=True)]
        if tag_ahead and tag_sources and len(given) >= _WORTH_WORKERS:
            tag_ahead.start([example.document for example in given])
            tag_ahead.finish()
        ready = prepare(given, extractor, vocabulary, reading, tag_sources, Truncation(""), by_reference)
        targets = label(ready, vocabulary, labeling, extractor.spec) if labeling else None
        return {
            "source_entities": [list(map(asdict, row.source_entities)) for row in ready],
            "reference_entities": [list(map(asdict, row.reference_entities)) for row in ready],
            "source": [asdict(row.source) for row in ready],
            "target": list(map(asdict, targets)) if targets else [None] * len(ready),
        }

    tokenizer = hashlib.sha256(vocabulary.tokenizer.backend_tokenizer.to_str().encode()).hexdigest()
    special = sorted(vocabulary.tokenizer.all_special_ids), vocabulary.tokenizer.chat_template
    tokens = tokenizer, vocabulary.size, vocabulary.end_id, special
    settings = _code_stamp(), tokens, reading, extractor.fingerprint, tag_sources, by_reference, labeling
    cells: dict[str, list[Any]] = {}
    for example in examples if keep_cells else ():
        for name, cell in example.row.items():
            in_arrow = _DOCUMENT if cell is example.document else _SUMMARY if cell is example.summary else cell
            cells.setdefault(name, []).append(in_arrow)
    return PreparedDataset(cached_map(rows, len(examples), tag_and_tokenize, FEATURES, settings), cells)


def _target(fields: dict[str, Any]) -> Target:
    fields["places"] = [list(map(tuple, runs)) for runs in fields["places"]]
    fields["masked"] = list(map(tuple, fields["masked"]))
    fields["repairs"] = [Repair(**repair) for repair in fields["repairs"]]
    return Target(**fields)


def _example(row: dict[str, Any], cells: dict[str, Any]) -> Example:
    return Example(json.loads(row["id"]), row["document"], json.loads(row["origin"]), row["summary"], row=cells)


@cache
def _code_stamp() -> str:
    """So that no release reads what another prepared."""
    folders = Path(__file__).parent, Path(eros_extraction.__file__).parent
    files = sorted(path for folder in folders for path in folder.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
