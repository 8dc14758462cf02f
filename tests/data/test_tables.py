import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pytest
from datasets import Dataset, DatasetDict, load_from_disk
from hypothesis import given
from hypothesis import strategies as st

from eros import ErosError
from eros.data.columns import Columns
from eros.data.examples import cell_texts, examples_of
from eros.data.tables import WRITTEN_FORMATS, read_dataset, read_table, write_table

HEADER = ["id", "document", "summary"]
ROWS = [["a", 'Café "Zoë" keeps data, and more;\nfor years.', "It’s kept."], ["b", "Second", "Two"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


def lines(records=RECORDS):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def run(name, content=None, columns=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        columns = columns or Columns()
        examples = examples_of(read_table(tmp_path / name, columns), columns, ["summary"], **options)
        return [[example.id, example.document, example.summary] for example in examples]

    return run


SAVED_FORMS = {
    "clean.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf16.csv": delimited().encode("utf-16"),
    "windows.csv": delimited().encode("cp1252"),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "semicolons.csv": delimited(delimiter=";"),
    "tabs.csv": delimited(delimiter="\t"),
    "tabs.tsv": delimited(delimiter="\t"),
    "title.csv": "Policies, exported in May\n\n" + delimited(),
    "sep.csv": "sep=;\n" + delimited(delimiter=";"),
    "empty_rows.csv": delimited(rows=[[], ROWS[0], ["", "", ""], ROWS[1], []]),
    "CAPITALS.CSV": delimited([" ID", "Document ", "SUMMARY"]),
    "pd_sum.csv": delimited(["Policy_Names", "Original_Text", "Summary"]),
    "pandas.csv": delimited(["", *HEADER], [[at, *row] for at, row in enumerate(ROWS)]),
    "clean.jsonl": lines(),
    "bom.jsonl": ("\n" + lines() + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.jsonl": lines().encode("utf-16"),
    "packed.jsonl.gz": gzip.compress(lines().encode()),
    "lines.json": lines(),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"data": RECORDS}),
    "columns.json": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    assert read(name, SAVED_FORMS[name]) == ROWS


@pytest.mark.parametrize("ending", WRITTEN_FORMATS)
def test_what_is_written_reads_back(read, tmp_path, ending):
    write_table(tmp_path / f"out{ending}", HEADER, RECORDS)
    assert read(f"out{ending}") == ROWS


@given(
    st.lists(
        st.text(st.sampled_from('ab ,;"\t\n|é\u2028'), min_size=1).map(lambda text: f"x{text}x"), min_size=3, max_size=3
    )
)
def test_any_cell_survives_csv(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_table(path, HEADER, [dict(zip(HEADER, cells, strict=True))])
    assert list(next(read_table(path, Columns()).rows)[1].values()) == cells


def test_cells_that_look_like_nulls_or_numbers_stay_text(read):
    rows = [["007", "null", "NA"], ["1e3", "None", "007"]]
    assert read("a.csv", delimited(rows=rows)) == rows


def test_a_huge_quoted_cell_is_one_row(read):
    rows = [["a", 'one, "two"\nthree' * 20_000, "s"]]
    assert read("a.csv", delimited(rows=rows)) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            delimited(rows=[["a", "text", " "], ROWS[1]]),
            r"a.csv, line 2 \(id a\): the column 'summary' is blank",
        ),
        (
            "a.jsonl",
            lines([RECORDS[0] | {"document": None}, RECORDS[1]]),
            r"line 1 \(id a\): the column 'document' is blank",
        ),
        (
            "a.jsonl",
            lines([{"id": "a", "document": "text"}, RECORDS[1]]),
            r"line 1 \(id a\): the column 'summary' is blank",
        ),
    ],
)
def test_a_blank_cell_is_an_error_or_a_counted_skip(read, caplog, name, content, message):
    with pytest.raises(ErosError, match=message):
        read(name, content)
    assert read(name, skip_blank_rows=True) == ROWS[1:]
    assert "skipped 1 of 2 rows" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,document,summary\na,b,c\nd,"open,e\nf,g,h\n', "a.csv, line 3: a quote"),
        ("a.csv", "id,document,summary\na,b,c,d\n", "line 2: the row has 4 cells"),
        ("a.csv", "id,document,summary\n", "there are no rows"),
        ("a.csv", "", "there are no rows"),
        ("a.csv", "key,policy,summary\na,b,c\n", "no document column. Its columns are 'key', 'policy', 'summary'"),
        ("a.csv", "document,summary,summary\na,b,c\n", "two columns are called 'summary'"),
        ("a.csv", bytes(range(256)), "not text"),
        ("a.jsonl", lines() + '{"id": "c", "docu\n' + lines(), "a.jsonl, line 3: broken or cut-off JSON"),
        ("a.jsonl", lines() + "[1]\n", "line 3: found \\[1\\], not an object"),
        ("a.jsonl", '{"document": [["a"]], "summary": "b"}\n', "the column 'document' holds a list"),
        ("a.jsonl", '{"document": "a", "summary": ["b", "c"]}\n', "the column 'summary' holds 2 texts"),
        ("a.parquet", "nonsense", "cannot read it as Parquet"),
        ("a.xlsx", "nonsense", "cannot read it as a workbook"),
        ("a.ods", "nonsense", "not a table that eros reads"),
        ("a.json", "[" * 100_000, "line 1: JSON that is nested too deep"),
        ("a.jsonl", '{"document": ' + "1" * 5000 + "}", "an endless number"),
        ("none.csv", None, "no such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_an_error_that_says_where(read, name, content, message):
    with pytest.raises(ErosError, match=message):
        read(name, content)


def test_a_list_of_documents_is_joined_and_a_chat_is_read_without_its_system_turn(read):
    def chat(**turns):
        return [{"role": role, "content": content} for role, content in turns.items()]

    assert read("a.jsonl", lines([{"document": ["One.", None, "Two."], "summary": ["s"]}])) == [
        [1, "One.\n\nTwo.", "s"]
    ]
    row = {"prompt": chat(system="Be brief.", user="Text."), "completion": chat(assistant="Gist.")}
    assert read("b.jsonl", lines([row])) == [[1, "Text.", "Gist."]]


def test_several_references_score_by_the_best(eros, extractor, tmp_path):
    row = {"document": "Acme pays Cobalt.", "summary": ["A shop pays.", "Acme pays."], "prediction": "Acme pays."}
    (tmp_path / "a.jsonl").write_text(lines([row]))
    scores = json.loads(eros("evaluate", tmp_path / "a.jsonl", "--extractor", extractor, "--json").out)
    assert (scores["rouge2"], scores["sum_p"]) == (100, 100)


def test_a_document_column_that_looks_wrong_is_named(read, caplog):
    content = delimited(["source", "story", "summary"], [["BBC", "Acme pays Cobalt every day.", "s"]])
    assert read("a.csv", content, Columns(document="source")) and not caplog.text
    assert read("a.csv") and "read from 'source', though 'story' has far more text" in caplog.text


def test_other_columns_can_be_named(read):
    columns = Columns(document="Policy text", summary="gist", id="key")
    assert read("a.csv", delimited(["key", "policy_text", "Gist"]), columns) == ROWS


def test_a_data_set_is_read_by_split(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.jsonl").write_text(lines(), encoding="utf-8")
    assert [row for _, row in read_dataset(str(tmp_path / "set"), None, "train[1:]").rows] == RECORDS[1:]
    with pytest.raises(ErosError, match="cannot load the split 'test'"):
        read_dataset(str(tmp_path / "set"), None, "test")


def ids_in(folder, split, **options):
    return "".join(row["id"] for _, row in read_dataset(str(folder), None, split, **options).rows)


def test_a_folder_of_save_to_disk_has_the_rows_and_splits_that_were_saved(tmp_path):
    parts = {"train": "abc", "train_noisy": "de", "dev": "f"}
    saved = DatasetDict({name: Dataset.from_dict({"id": list(ids)}) for name, ids in parts.items()})
    saved.with_format("numpy").save_to_disk(tmp_path)
    load_from_disk(tmp_path).map(lambda row: {"id": "x"})  # This leaves cache files beside the rows.
    assert {name: ids_in(tmp_path, name) for name in parts} == parts
    assert ids_in(tmp_path, "train[1:]+dev") == "bcf"
    assert ids_in(tmp_path / "dev", "train") == ids_in(tmp_path / "dev", None, default_split="test") == "f"
    with pytest.raises(ErosError, match=r"split 'validation'.*train_noisy"):
        ids_in(tmp_path, "validation")
    with pytest.raises(ErosError, match="split 'validation'"):
        ids_in(tmp_path / "train", "validation")
    (tmp_path / "dataset_dict.json").unlink()  # As if each split had been saved by itself.
    assert ids_in(tmp_path, "train") == "abc"


def test_an_unwritable_cache_of_data_sets_is_named(tmp_path, monkeypatch):
    (tmp_path / "locked").touch()
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "locked/cache")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.jsonl").write_text(lines(), encoding="utf-8")
    with pytest.raises(ErosError, match=r"cannot write to the cache .*locked/cache .* Set HF_DATASETS_CACHE"):
        ids_in(tmp_path / "set", "train")


PASSAGES = ['It\'s £2 million.\nIt was "paid".', "One, two} {three.", "A long one. " * 9]
TURNS = [{"role": "user", "content": text} for text in PASSAGES]


@pytest.mark.parametrize("listed", [PASSAGES, TURNS], ids=["texts", "turns"])
@pytest.mark.parametrize("spell", [json.dumps, repr, lambda items: str(np.array(items, object))])
def test_a_list_in_a_csv_cell_is_read_as_a_list(tmp_path, listed, spell):
    write_table(tmp_path / "a.csv", ["context"], [{"context": spell(listed)}])
    [example] = examples_of(read_table(tmp_path / "a.csv", Columns()), Columns())
    assert example.document == "\n\n".join(PASSAGES)


@pytest.mark.parametrize("text", ["[1]", "[Music] It's on. [Applause]", "['Tis true], he said.", '{"name": "Acme"}'])
def test_a_text_in_brackets_stays_a_text(text):
    assert cell_texts(text, "row 1", "document") == [text]


@pytest.mark.parametrize(
    "rows",
    [
        [["a", '"Stop, she said', "s"], ["b", "No quote", "t"], ["c", 'It is 5"', "u"]],
        [["a", '"Stop," she said', "s"], ["b", '"Open', "t"]],
    ],
)
def test_a_quote_in_an_unquoted_tsv_swallows_no_row(read, rows):
    assert read("a.tsv", "".join("\t".join(row) + "\n" for row in [HEADER, *rows])) == rows


def test_a_workbook_reads_like_its_csv_and_names_what_is_passed_over(read, tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [["Policies"], [], HEADER, ROWS[0], [], ROWS[1]]:
        book.active.append(row)
    book.create_sheet("Notes").append(["x"])
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx") == ROWS
    assert "only the sheet 'Sheet' is read, from its header in row 3" in caplog.text


def test_no_written_cell_is_a_formula(tmp_path, caplog):
    cells = {"=a": "=1+1", "b": " @SUM(A1)", "c": "-2+3", "d": "-2.5", "e": "a=b", "f": -1}
    write_table(tmp_path / "a.csv", list(cells), [cells])
    assert (tmp_path / "a.csv").read_text().splitlines() == ["'=a,b,c,d,e,f", "'=1+1,' @SUM(A1),'-2+3,-2.5,a=b,-1"]
    assert "4 cells begin like a formula" in caplog.text


def test_a_table_is_read_in_the_encoding_that_is_given(eros, extractor, tmp_path):
    (tmp_path / "a.csv").write_bytes('id,text\n"a\nb",Łódź\n'.encode("cp1250"))
    command = ["extract", tmp_path / "a.csv", "--extractor", extractor, "--encoding"]
    assert json.loads(eros(*command, "cp1250", "--json").out)["text"] == "Łódź"
    assert eros(*command, "cp1250").out == "[a\\nb] no entities\n"
    assert "encoding is 'klingon'" in eros(*command, "klingon").err
