"""Entities are extracted once, and kept on disk by text and extractor."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from eros.data.examples import Example
from eros.extraction.entity import Entity, Extractor
from eros.terminal import in_batches, log

MAX_TEXTS = 1_000_000
_VERSION = 1
_BATCH = 32


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "eros")
    return Path(os.environ.get("EROS_CACHE") or default)


def cache_path() -> Path:
    return cache_folder() / f"entities-v{_VERSION}.sqlite"


def cached_entities(extractor: Extractor, texts: Sequence[str]) -> list[list[Entity]]:
    """What `extractor(texts)` gives. The cache holds offsets and labels, never the text."""
    try:
        cache_path().parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(cache_path(), timeout=60)) as store:
            return _through(store, extractor, texts)
    except (sqlite3.Error, OSError) as error:
        log.warning(f"cannot use the entity cache {cache_path()} ({error}). Delete it, or set EROS_CACHE to a folder.")
        with closing(sqlite3.connect(":memory:")) as store:
            return _through(store, extractor, texts)


def with_entities(
    examples: Sequence[Example], extractor: Extractor, tag_sources: bool
) -> list[tuple[Example, list[Entity], list[Entity]]]:
    """Each example with the entities of its document, or none without `tag_sources`, and of its reference."""
    documents = cached_entities(extractor, [example.document if tag_sources else "" for example in examples])
    references = cached_entities(extractor, [example.summary or "" for example in examples])
    return list(zip(examples, documents, references, strict=True))


def _through(store: sqlite3.Connection, extractor: Extractor, texts: Sequence[str]) -> list[list[Entity]]:
    kept, extractor = extractor.kept, extractor.with_pronouns()
    store.execute("CREATE TABLE IF NOT EXISTS spans (key BLOB UNIQUE, spans TEXT)")
    keys = [hashlib.sha256(f"{extractor.fingerprint}\0{text}".encode()).digest() for text in texts]
    spans = {}
    for key in keys:
        if found := store.execute("SELECT spans FROM spans WHERE key = ?", (key,)).fetchone():
            spans[key] = found[0]
    missing = list({key: text for key, text in zip(keys, texts, strict=True) if key not in spans}.items())
    for batch in in_batches(missing, _BATCH, "Extracting entities"):
        for (key, _), entities in zip(batch, extractor([text for _, text in batch]), strict=True):
            spans[key] = json.dumps([(e.start, e.end, e.label) for e in entities])
        with store:
            store.executemany("INSERT OR REPLACE INTO spans VALUES (?, ?)", [(key, spans[key]) for key, _ in batch])
            store.execute("DELETE FROM spans WHERE rowid <= (SELECT max(rowid) FROM spans) - ?", (MAX_TEXTS,))
    return [
        kept([Entity(text[start:end], label, start, end) for start, end, label in json.loads(spans[key])])
        for key, text in zip(keys, texts, strict=True)
    ]
