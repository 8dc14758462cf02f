"""Extracts entities once, and caches them on disk by text and extractor."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from eros.data.examples import Example
from eros.terminal import in_batches, log
from eros_extraction.entity import Entity, Extractor
from eros_extraction.statements import asserted_entities

MAX_TEXTS = 1_000_000
_VERSION = 2
_BATCH = 32


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "eros")
    return Path(os.environ.get("EROS_CACHE") or default)


def cache_path() -> Path:
    return cache_folder() / f"entities-v{_VERSION}.sqlite"


def cached_entities(extractor: Extractor, texts: Sequence[str]) -> list[list[Entity]]:
    """Return `extractor(texts)` through the cache, which holds offsets and labels, and never the text."""
    try:
        cache_path().parent.mkdir(parents=True, exist_ok=True)
        try:
            return _through(cache_path(), extractor, texts)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            log.warning(f"the entity cache {cache_path()} is damaged, so it is built anew.")
            cache_path().unlink(missing_ok=True)
            return _through(cache_path(), extractor, texts)
    except (sqlite3.Error, OSError) as error:
        log.warning(f"cannot use the entity cache {cache_path()} ({error}). Delete it, or set EROS_CACHE to a folder.")
        return _through(":memory:", extractor, texts)


def summary_entities(extractor: Extractor, summaries: Sequence[str]) -> list[list[Entity]]:
    """Return the entities that each summary asserts, which excludes a list's numbers and a preamble's words."""
    return asserted_entities(partial(cached_entities, extractor), summaries)


def with_entities(
    examples: Sequence[Example], extractor: Extractor, tag_sources: bool
) -> list[tuple[Example, list[Entity], list[Entity]]]:
    """Return each example with its document's entities (none without `tag_sources`) and its reference's entities."""
    documents = cached_entities(extractor, [example.document if tag_sources else "" for example in examples])
    references = summary_entities(extractor, [example.summary or "" for example in examples])
    return list(zip(examples, documents, references, strict=True))


def _through(file: Path | str, extractor: Extractor, texts: Sequence[str]) -> list[list[Entity]]:
    kept = extractor.kept
    extractor = extractor.with_pronouns()
    keys = [hashlib.sha256(f"{extractor.fingerprint}\0{text}".encode()).digest() for text in texts]
    by_key = dict(zip(keys, texts, strict=True))
    found = dict[bytes, list[Entity]]()
    with closing(sqlite3.connect(file, timeout=60)) as store:
        store.execute("CREATE TABLE IF NOT EXISTS spans (key BLOB UNIQUE, spans TEXT)")
        for key, text in by_key.items():
            with suppress(ValueError, TypeError):  # The entry is missing or damaged.
                [spans] = store.execute("SELECT CAST(spans AS BLOB) FROM spans WHERE key = ?", (key,)).fetchone()
                found[key] = [Entity(text[start:end], label, start, end) for start, end, label in json.loads(spans)]
        for batch in in_batches([key for key in by_key if key not in found], _BATCH, "Extracting entities"):
            found |= zip(batch, extractor([by_key[key] for key in batch]), strict=True)
            rows = [(key, json.dumps([(e.start, e.end, e.label) for e in found[key]])) for key in batch]
            with store:
                store.executemany("INSERT OR REPLACE INTO spans VALUES (?, ?)", rows)
                store.execute("DELETE FROM spans WHERE rowid <= (SELECT max(rowid) FROM spans) - ?", (MAX_TEXTS,))
    return [kept(list(found[key])) for key in keys]
