"""A GPU need not wait for the tagger."""

import sqlite3

import tiny

from eros.data import lazy_rows, shard_cache
from eros.data.entity_cache import cache_path, cached_entities
from eros.data.tagging_ahead import TaggingAhead
from eros_extraction.loader import load_extractor


def test_ppo_prepares_only_the_rows_that_it_takes_and_learns_the_same(ppo, tmp_path, monkeypatch, caplog):
    options = {"rows": tiny.pairs(40), "max_steps": 2, "per_device_train_batch_size": 3, "max_source_length": 12}
    ppo("eager", **options).train()
    caplog.clear()
    taken, prepare = [], lazy_rows.prepare
    monkeypatch.setattr(shard_cache, "ROWS_PER_SHARD", 4)
    monkeypatch.setattr(lazy_rows, "prepare", lambda rows, *a, **k: taken.extend(rows) or prepare(rows, *a, **k))
    ppo("lazy", **options).train()
    assert len(taken) == 2 + 2 * 3 and tiny.same_weights(tmp_path / "eager", tmp_path / "lazy")
    assert "8 of 8 documents are cut" in caplog.text


def test_a_worker_fills_the_cache_that_this_process_reads(tmp_path, monkeypatch):
    monkeypatch.setenv("EROS_CACHE", str(tmp_path))
    (tmp_path / "terms.txt").write_text("Acme")
    tagger = load_extractor(f"terms:{tmp_path / 'terms.txt'}")
    with TaggingAhead(tagger, 1) as ahead:
        ahead.start(["to Acme", "to all"])
        ahead.finish()
    assert sqlite3.connect(cache_path()).execute("SELECT count(*) FROM spans").fetchone() == (2,)
    monkeypatch.setattr(tagger, "tag", None)
    assert [len(found) for found in cached_entities(tagger, ["to Acme", "to all"])] == [1, 0]
