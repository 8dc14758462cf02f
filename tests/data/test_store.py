import datetime
import threading
import time
import tracemalloc

import pytest
import tiny

from eros.data import store
from eros.data.columns import Columns
from eros.data.examples import Examples
from eros.data.tables import read_table, table_of, write_table


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.setenv("EROS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "ROWS_PER_SHARD", 4)
    return tmp_path / "cache/prepared"


def keep(rows, settings=None, built=None):
    def build(batch):
        (built if built is not None else []).append(batch[0].id)
        time.sleep(0.01)
        return batch, len(batch)

    return store.stored(Examples(table_of(rows, "rows"), Columns()), settings, build)


def test_rows_come_back_in_order_with_their_cells_as_they_were():
    rows = [row | {"when": datetime.date(2020, 1, 1 + at)} for at, row in enumerate(tiny.pairs(10))]
    kept = keep(rows)
    assert ([example.row for example in kept], kept.notes, kept[-1].id) == (rows, [4, 4, 2], "r9")


def test_only_a_shard_that_changed_or_is_damaged_is_made_again(shards):
    rows, built = tiny.pairs(10), []
    keep(rows)
    rows[5] = rows[5] | {"summary": "another"}
    keep(rows, built=built)
    assert built == ["r4"]
    for path in shards.glob("*.arrow"):
        path.write_bytes(path.read_bytes()[:99])
    assert len(keep(rows, built=built)) == len(keep(rows, "other settings", built)) == 10
    assert built == ["r4", *["r0", "r4", "r8"] * 2]


def test_several_at_once_make_each_shard_once():
    rows, built, results = tiny.pairs(40), [], []
    threads = [threading.Thread(target=lambda: results.append(list(keep(rows, built=built)))) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(built) == len(set(built)) == 10
    assert results[0] == results[1] == results[2] and len(results[0]) == 40


def test_the_cache_is_bounded_and_an_open_run_survives_eviction(shards, monkeypatch):
    monkeypatch.setenv("EROS_CACHE_GB", "0")
    first = keep(tiny.pairs(10))
    keep(tiny.pairs(2), "other settings")
    assert (len(list(shards.glob("*.arrow"))), first[9].id) == (1, "r9")


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert keep(tiny.pairs())[7].id == "r7" and "Set EROS_CACHE" in caplog.text


@pytest.mark.parametrize("ending", [".jsonl", ".csv", ".tsv", ".parquet"])
def test_a_table_is_never_held_whole(tmp_path, ending):
    write_table(tmp_path / f"a{ending}", ["document"], [{"document": f"{at} " + "word " * 400} for at in range(5000)])
    tracemalloc.start()
    count = sum(1 for _ in Examples(read_table(tmp_path / f"a{ending}", Columns()), Columns()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000 and peak < 2_500_000


def test_a_run_never_reads_rows_prepared_under_other_options(sft, models, tmp_path):
    rows = [
        {"document": "this policy says that Acme collects your email.", "summary": "Cobalt shares email with Acme."}
    ]
    variants = [{}, {"max_source_length": 5}, {"max_target_length": 3}, {"copy_head": "none"}]
    variants += [{"tp_supported_only": False}, {"model": models["t5"]}]
    assert len({repr(sft(rows=rows, **options).train_dataset[0]) for options in variants}) == len(variants)
