import datetime
import tracemalloc
from dataclasses import replace

import pytest
import tiny

from eros.data import prepared_dataset
from eros.data.columns import Columns
from eros.data.examples import Examples
from eros.data.preparation import Labeling, label, prepare
from eros.data.prepared_dataset import Preparation, prepare_dataset
from eros.data.tables import read_table, table_of, write_table
from eros.model.loader import load_model
from eros_extraction.loader import load_extractor


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.setenv("EROS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/prepared"


@pytest.fixture
def built(monkeypatch):
    """The first id of each batch that is mapped."""
    ids = []
    monkeypatch.setattr(prepared_dataset, "prepare", lambda rows, *rest: ids.append(rows[0].id) or prepare(rows, *rest))
    return ids


@pytest.fixture(scope="module")
def tools(bart, extractor):
    model = load_model(bart)
    return load_extractor(extractor), model.vocabulary, model.reading


def examples(rows):
    return Examples(table_of(rows, "rows"), Columns(), optional=["summary"])


def test_rows_come_back_from_arrow_columns_as_they_were_prepared(tools):
    cells = [datetime.date(2020, 1, 1), 7, "7", {"a": (1,)}, None]
    rows = [row | {"any": cells[at % 5]} for at, row in enumerate(tiny.pairs(9))]
    rows += [{"id": 10, "document": "no names\0 here", "summary": " ", "any": b"x"}]
    kept = prepare_dataset(
        examples(rows), Preparation(*tools, labeling=(labeling := Labeling(5, repair=True))), keep_cells=True
    )
    expected = prepare(list(examples(rows)), *tools)
    expected = [
        replace(row, target=t)
        for row, t in zip(expected, label(expected, tools[1], labeling, tools[0].spec), strict=True)
    ]
    assert list(map(repr, kept)) == list(map(repr, expected))
    assert kept.dataset[0]["source"]["candidates"][0]["entity"]["text"] == "Acme"


def test_only_a_table_that_changed_or_whose_file_is_damaged_is_prepared_again(shards, tools, built):
    rows = tiny.pairs(10)
    prepare_dataset(examples(rows), Preparation(*tools))
    prepare_dataset(examples(rows), Preparation(*tools))
    rows[5] = rows[5] | {"summary": "another"}
    prepare_dataset(examples(rows), Preparation(*tools))
    assert built == ["r0"] * 2
    for path in shards.glob("*.arrow"):
        path.write_bytes(path.read_bytes()[:99])
    assert prepare_dataset(examples(rows), Preparation(*tools))[5].example.summary == "another"
    assert built == ["r0"] * 3


def test_a_rank_maps_its_own_share_first_and_ends_with_all_in_order(tools, built, monkeypatch):
    monkeypatch.setattr("eros.distributed.world_size", lambda: 2)
    monkeypatch.setattr("eros.distributed.rank", lambda: 1)
    kept = prepare_dataset(examples(tiny.pairs(14)), Preparation(*tools))
    assert (built, [row.example.id for row in kept]) == (["r7", "r0"], [f"r{at}" for at in range(14)])


def test_the_cache_is_bounded_and_an_open_run_survives_eviction(shards, tools, monkeypatch):
    monkeypatch.setenv("EROS_CACHE_GB", "0")
    first = prepare_dataset(examples(tiny.pairs(10)), Preparation(*tools))
    prepare_dataset(examples(tiny.pairs(2)), Preparation(*tools))
    assert (len(list(shards.glob("*.arrow"))), first[9].example.id) == (1, "r9")


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, tools, caplog):
    (tmp_path / "cache").write_text("a file")
    assert (
        prepare_dataset(examples(tiny.pairs()), Preparation(*tools))[7].example.id == "r7"
        and "Set EROS_CACHE" in caplog.text
    )


@pytest.mark.parametrize("ending", [".jsonl", ".csv", ".tsv", ".parquet"])
def test_a_table_is_never_held_whole(tmp_path, ending):
    write_table(tmp_path / f"a{ending}", ["document"], [{"document": f"{at} " + "word " * 400} for at in range(2000)])
    tracemalloc.start()
    count = sum(1 for _ in Examples(read_table(tmp_path / f"a{ending}", Columns()), Columns()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000 and peak < 2_000_000


def test_a_run_never_reads_rows_prepared_under_other_options(sft, models, tmp_path):
    rows = [
        {"document": "this policy says that Acme collects your email.", "summary": "Cobalt shares email with Acme."}
    ]
    variants = [{}, {"max_source_length": 5}, {"max_target_length": 3}, {"copy_head": "none"}]
    variants += [{"repair_references": False, "tp_supported_only": only} for only in (True, False)]
    variants += [{"model": models["t5"]}]
    assert len({repr(sft(rows=rows, **options).train_dataset[0]) for options in variants}) == len(variants)
