import json
from pathlib import Path

import pytest
import tiny

from eros import ErosError
from eros.data.columns import Columns
from eros.data.predictions import with_documents, with_pairs, with_targets
from eros.data.tables import table_of

READ = [
    {"document": "A", "prediction": "good", "faithful": True, "useful": True},
    {"document": "A", "prediction": "vague", "faithful": True, "useful": False},
    {"document": "A", "prediction": "false", "faithful": False, "useful": True, "correction": "mended"},
    {"document": "B", "prediction": "wrong", "faithful": "FALSE", "useful": "yes", "correction": " wrong"},
    {"document": "B", "prediction": "unjudged", "faithful": True, "useful": None},
]
CHECKER = f"{tiny.__file__}:by_words"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl("source.jsonl", tiny.pairs(4))
    Path("folder").mkdir()
    for row in tiny.pairs(4):
        Path("folder", f"{row['id']}.txt").write_text(row["document"])


def column(table, *names):
    return [tuple(row[name] for name in names) for _, row in table.rows]


def test_sft_learns_good_predictions_and_corrections(caplog):
    assert column(with_targets(table_of(READ, "rows"), Columns()), "summary") == [("good",), ("mended",)]
    assert "4 predictions are left out" in caplog.text
    checked = [{"prediction": verdict, "verdict": verdict, "claims": []} for verdict in ("supported", "unsupported")]
    assert column(with_targets(table_of(checked, "rows"), Columns()), "summary") == [("supported",)]
    with pytest.raises(ErosError, match="all 2 predictions are left out"):
        with_targets(table_of(READ[3:], "rows"), Columns())


@pytest.mark.parametrize("columns", [Columns(summary="Prediction"), Columns(remembered={"summary": "prediction"})])
def test_naming_the_predictions_as_references_lets_no_false_one_through(columns):
    table = table_of([row | {"summary": "own"} for row in READ], "rows")
    assert column(with_targets(table, columns), "prediction") == [("good",), ("mended",)]


def test_a_corrected_or_failed_prediction_is_no_target_even_without_labels():
    rows = [{"prediction": "false", "correction": "mended"}, {"prediction": "failed", "verdict": "unsupported"}]
    assert column(with_targets(table_of(rows, "rows"), Columns()), "summary") == [("mended",)]


@pytest.mark.parametrize(("yes", "no"), [(True, False), ("True", "")])
def test_a_truncated_prediction_is_neither_a_target_nor_chosen(yes, no):
    rows = [READ[0] | {"prediction": "It stops in", "truncated": yes}, *(row | {"truncated": no} for row in READ[:3])]
    table = table_of(rows, "rows")
    assert column(with_targets(table, Columns()), "summary") == [("good",), ("mended",)]
    assert column(with_pairs(table, Columns()), "chosen") == [("mended",), ("good",)]


def test_a_filled_sheet_is_no_training_table():
    sheet = table_of([{"item": "item-1", "summary": "false", "true": "no", "document": "A"}], "sheet.csv")
    with pytest.raises(ErosError, match="eros ratings --output"):
        with_targets(sheet, Columns())


def test_references_come_before_predictions():
    assert column(with_targets(table_of([READ[0] | {"summary": "own"}], "rows"), Columns()), "summary") == [("own",)]


def test_dpo_prefers_corrections_and_good_predictions_to_false_ones_of_the_same_document(caplog):
    pairs = column(with_pairs(table_of(READ, "rows"), Columns()), "chosen", "rejected")
    assert pairs == [("mended", "false"), ("good", "false")]
    assert "3 predictions are in none" in caplog.text
    with pytest.raises(ErosError, match="no prediction has a correction"):
        with_pairs(table_of(READ[3:], "rows"), Columns())


@pytest.mark.parametrize("source", ["source.jsonl", "folder"])
def test_what_summarize_wrote_serves_check_rewards_and_sft(eros, trained, extractor, sft, source):
    assert eros("summarize", source, "--model", trained, "--output", "out.jsonl").status == 0
    written = tiny.read_jsonl("out.jsonl")
    tiny.write_jsonl("out.jsonl", written[::-1])
    assert "--data" in eros("check", "out.jsonl").err
    flags = ["out.jsonl", "--data", Path(source).resolve(), "--extractor", extractor, "--json"]
    checked = [json.loads(line) for line in eros("check", *flags, "--checker", CHECKER).out.splitlines()]
    assert [row["document"] for row in checked[::-1]] == [row["document"] for row in tiny.pairs(4)]
    tried = json.loads(eros("rewards", *flags, "--rewards", "fluency").out)
    assert (tried["total"]["reference"] is None, tried["rows"]) == (source == "folder", 4)
    rows = [row | {"prediction": f"{row['prediction']} every day.", "truncated": False} for row in written]
    learned = [(example.document, example.summary) for example in sft(rows=rows, data=source).setup.examples]
    assert learned == [(row["document"], new["prediction"]) for row, new in zip(tiny.pairs(4), rows, strict=True)]


def test_the_flags_name_the_sources_columns_and_its_labels_stay_behind():
    tiny.write_jsonl("named.jsonl", [{"key": 7, "story": "A text.", "prediction": "Old.", "faithful": True}])
    table = table_of([{"id": "7", "prediction": "New."}], "rows")
    for all_columns in (True, False):
        joined = with_documents(table, "named.jsonl", Columns(document="story", id="key"), None, all_columns)
        assert set(joined.header) == {"id", "key", "story", "prediction"}
        assert column(joined, "story", "prediction") == [("A text.", "New.")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "r9"}, "has no document with this id"),
        ({"id": "r1"}, "has several documents with this id"),
        ({"entities": [{"text": "Zorblax", "label": "ORG", "start": 0, "end": 7, "supported": True}]}, "another doc"),
        ({"document": "A text."}, "--data has no effect"),
    ],
)
def test_a_prediction_is_never_joined_to_a_doubtful_document(row, message):
    tiny.write_jsonl("source.jsonl", [*tiny.pairs(2), {"id": "r1", "document": "Another."}])
    with pytest.raises(ErosError, match=message):
        with_documents(
            table_of([{"id": "r0", "prediction": "So."} | row], "rows"), "source.jsonl", Columns(), None, True
        )
