import csv
import json
import random
import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tiny

from eros.evaluation.bootstrap import compare

GOOD = [row | {"prediction": row["summary"]} for row in tiny.pairs(20)]
BAD = [
    row | {"prediction": row["summary"].replace("with", "with Zorblax and" * (at % 4 > 0))}
    for at, row in enumerate(GOOD)
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl("good.jsonl", GOOD)
    tiny.write_jsonl("bad.jsonl", BAD[::-1])


def printed(result):
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_an_interval_is_that_of_the_normal_law_and_pairing_sees_a_small_steady_gain():
    values = np.random.default_rng(0).normal(50, 10, 400)
    rows = {"a": [{"x": v} for v in values], "b": [{"x": v + 0.2 + 0.1 * (-1) ** n} for n, v in enumerate(values)]}
    first, second = compare(rows).systems
    half = 1.96 * values.std() / 20
    assert [first.scores["x"].low, first.scores["x"].high] == pytest.approx(
        [values.mean() - half, values.mean() + half], abs=0.05
    )
    gap = second.differences["x"]
    assert [gap.low, gap.mean, gap.high] == pytest.approx([0.19, 0.2, 0.21], abs=0.002)
    assert compare(rows) == compare({name: part[::-1] for name, part in rows.items()}) != compare(rows, seed=1)


def test_rows_without_a_score_are_left_out_and_one_row_has_no_interval():
    [system] = compare({"a": [{"x": 100, "y": None}, {"x": None, "y": None}]}).systems
    assert (vars(system.scores["x"]), system.scores["y"].mean) == ({"mean": 100, "low": None, "high": None}, None)
    assert compare({"a": [{"x": 3}]}).systems[0].scores["x"].low is None


def test_files_are_paired_by_id_and_agree_with_evaluate(eros, extractor):
    result = printed(eros("compare", "good.jsonl", "bad.jsonl", "--extractor", extractor, "--json"))
    for name, system in zip(("good", "bad"), result["systems"], strict=True):
        scores = printed(
            eros("evaluate", f"{name}.jsonl", "--extractor", extractor, "--json", "--per-row", f"{name}.rows.jsonl")
        )
        assert {score: value["mean"] for score, value in system["scores"].items()}.items() <= scores.items()
    gap = result["systems"][1]["differences"]["src_p"]
    assert gap["low"] < gap["mean"] == pytest.approx(-25) and gap["mean"] < gap["high"] < 0
    for flags in ([], ["--data", "good.jsonl", "--extractor", extractor]):
        again = printed(eros("compare", "good.rows.jsonl", "bad.rows.jsonl", "--json", "--html", "out.html", *flags))
        assert [system["scores"] for system in again["systems"]] == [system["scores"] for system in result["systems"]]
    assert re.search(r"src_p .* -25\.00 \[.*\] \*", eros("compare", "good.rows.jsonl", "bad.rows.jsonl").out)


def test_runs_are_compared_on_their_validation_file_or_else_by_what_they_recorded(eros, sft, trained):
    sft("start", validation_file="good.jsonl").train()
    result = printed(eros("compare", "start", trained, "--json"))
    assert result["rows"] == 20 - 8  # The run trained on the first eight.
    assert result["systems"][1]["differences"]["rougeL"]["low"] > 0
    Path("good.jsonl").unlink()
    [recorded] = printed(eros("compare", "start", "--json", "--html", "out.html"))["systems"]
    assert recorded["scores"]["rougeL"] == result["systems"][0]["scores"]["rougeL"] | {"low": None, "high": None}
    assert "loss/ce" in Path("out.html").read_text()


def test_evaluate_writes_a_page_with_the_worst_row_first(eros, extractor):
    tiny.write_jsonl("a.jsonl", [*BAD[:5], BAD[5] | {"prediction": ""}])
    assert eros("evaluate", "a.jsonl", "--extractor", extractor, "--html", "out.html").status == 0
    ids = re.findall(r"<h2><bdi>(\w+)", Path("out.html").read_text())
    assert (ids[0], set(ids[1:4]), set(ids[4:])) == ("r5", {"r1", "r2", "r3"}, {"r0", "r4"})


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (GOOD[1:], "", r"other.jsonl lacks 1 of the rows of good.jsonl \(ids r0\)"),
        ([*GOOD, GOOD[3]], "", r"good.jsonl lacks 1 of the rows of other.jsonl \(ids r3\)"),
        ([GOOD[0] | {"document": "else"}, *GOOD[1:]], "", "has another document"),
        (GOOD, "--num-beams 2", "no effect on files"),
        (GOOD, "--sheet out.pdf", "End the name in .xlsx, .csv or .jsonl"),
        (GOOD, "--sheet-ratings", "no effect without --sheet"),
        (GOOD, "--resamples 0", "resamples is 0"),
        (GOOD, "runs/none", "no such folder"),
        (GOOD, "good.jsonl", "named twice"),
    ],
)
def test_what_cannot_be_compared_is_an_error(eros, rows, flags, message):
    result = eros("compare", "good.jsonl", tiny.write_jsonl("other.jsonl", rows), *flags.split())
    assert (result.status, result.out) == (1, "")
    assert re.search(message, result.err)


def cells(path):
    if path.endswith(".xlsx"):
        return [[cell or "" for cell in row] for row in openpyxl.load_workbook(path).active.iter_rows(values_only=True)]
    return list(csv.reader(Path(path).read_text(encoding="utf-8-sig").splitlines(keepends=True)))


def save(path, rows):
    if path.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:  # As a European Excel saves it.
        with open(path, "w", encoding="windows-1252", newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)


@pytest.mark.parametrize("ending", [".csv", ".xlsx"])
def test_a_sheet_is_blind_and_shuffled_and_its_ratings_find_their_systems(eros, extractor, ending):
    command = ["compare", "good.jsonl", "bad.jsonl", "--extractor", extractor, "--sheet-rows", 16]
    command += ["--sheet-ratings", "--sheet"]
    assert [eros(*command, name + ending).status for name in ("sheet", "again", "sheet")] == [0, 0, 1]
    header, *rows = cells("sheet" + ending)
    assert [header, *rows] == cells("again" + ending)
    assert len(rows) == 32 and not re.search(r"good|bad\b|'r\d", repr(rows))
    is_good = [row[1] in {good["summary"] for good in GOOD} for row in rows]
    assert 3 < sum(is_good[::2]) < 13
    for rater, low in (("a", 1), ("b", "2,0")):
        filled = [[*row[:7], 5 if good else low, 3, 3, "", row[11]] for row, good in zip(rows, is_good, strict=True)]
        random.Random(0).shuffle(filled)
        save(rater + ending, [["My ratings"], [name.upper() for name in header], *filled])
    result = eros("ratings", "a" + ending, "b" + ending, "--key", "sheet.key.json", "--json")
    good, bad = printed(result)["systems"]
    assert (good["scores"]["informativeness"]["mean"], bad["scores"]["informativeness"]["mean"]) == (5, 1.5)
    assert (bad["differences"]["fluency"]["high"], bad["scores"]["entity_coverage"]["mean"]) == (0, None)
    assert "32 of 128 ratings are blank" in result.err
    for change, message in (
        ({7: 7}, "informativeness is '7'"),
        ({0: "item-0000-1"}, "has no item"),
        ({0: rows[1][0]}, "twice"),
    ):
        save("a" + ending, [header, [change.get(at, cell) for at, cell in enumerate(rows[0])], *rows[1:]])
        assert message in eros("ratings", "a" + ending, "--key", "sheet.key.json").err


def test_ratings_may_be_typed_in_full_width(eros, extractor):
    eros("compare", "good.jsonl", "bad.jsonl", "--extractor", extractor, "--sheet", "sheet.xlsx", "--sheet-ratings")
    header, *rows = cells("sheet.xlsx")
    filled = [[*row[:7], "\uff13\uff0e\uff15", *row[8:]] for row in rows]
    save("sheet.xlsx", [[name.replace(" (", "\uff08") for name in header], *filled])
    good, _ = printed(eros("ratings", "sheet.xlsx", "--json"))["systems"]
    assert good["scores"]["informativeness"]["mean"] == 3.5


def test_a_sheets_cells_stay_text_and_whole(eros, extractor):
    texts = ["=1+1", "+1", "-x", "@SUM(A1)", "007", "1/2", "TRUE", "Mar 3"]
    long = "Acme \x1b" + "word " * 8000
    tiny.write_jsonl(
        "a.jsonl", [{"document": text if at else long, "prediction": text} for at, text in enumerate(texts)]
    )
    for name in ("a.csv", "b.xlsx"):
        assert eros("compare", "a.jsonl", "--extractor", extractor, "--sheet", name).status == 0
    assert {row[1] for row in cells("a.csv")[1:]} == {f"'{text}" for text in texts}
    assert {row[1] for row in cells("b.xlsx")[1:]} == set(texts)
    assert {cell.data_type for row in openpyxl.load_workbook("b.xlsx").active for cell in row if cell.value} == {"s"}
    assert long.replace("\x1b", r"\x1b") in ["".join(row[7:]) for row in cells("b.xlsx")]


def test_a_run_whose_record_is_damaged_is_compared_on_named_rows(eros, sft):
    sft("start").train()
    Path("start/run_config.yaml").write_text("{")
    assert "--data" in eros("compare", "start").err
    assert printed(eros("compare", "start", "--data", "good.jsonl", "--json"))["rows"] == 20
