import csv
import json
from pathlib import Path

import pytest
import tiny

ROWS = tiny.pairs(8)
TRUE = [row | {"prediction": f" {row['summary']}\n"} for row in ROWS]
FALSE = [row | {"prediction": f"Not so, {at}."} for at, row in enumerate(ROWS)]


@pytest.fixture
def sheet(eros, extractor, tmp_path, monkeypatch):
    """The lines of a sheet for two systems."""
    monkeypatch.chdir(tmp_path)
    files = tiny.write_jsonl("first.jsonl", TRUE), tiny.write_jsonl("second.jsonl", FALSE)
    assert eros("compare", *files, "--extractor", extractor, "--sheet", "sheet.jsonl").status == 0
    return tiny.read_jsonl("sheet.jsonl")


@pytest.fixture
def codes(sheet):
    """Each document's two items, with the first system's first."""
    ordered = (sorted(line["summaries"], key=lambda row: row["summary"].startswith("Not so")) for line in sheet)
    return [[row["item"] for row in rows] for rows in ordered]


def fill(path, rows, header=("item", "true", "useful", "correction")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *sorted(rows, reverse=True)])
    return path


def read(eros, *arguments):
    result = eros("ratings", *arguments, "--key", "sheet.key.json", "--json")
    assert result.status == 0, result.err
    printed = json.loads(result.out)
    shares = [[system["scores"][name]["mean"] for name in ("true", "good")] for system in printed["systems"]]
    return shares, printed, result.err


def test_a_sheet_shows_each_document_once_and_nothing_of_the_systems(eros, extractor, sheet):
    assert sorted(line["document"] for line in sheet) == sorted(row["document"] for row in ROWS)
    rows = [row for line in sheet for row in line["summaries"]]
    assert {tuple(row) for row in rows} == {("item", "summary", "true", "useful", "kind", "words", "correction")}
    assert sorted(row["summary"] for row in rows) == sorted(row["prediction"].strip() for row in TRUE + FALSE)
    assert {line["summaries"][0]["summary"].startswith("Not so") for line in sheet} == {True, False}
    eros("compare", "first.jsonl", "second.jsonl", "--extractor", extractor, "--sheet", "other.csv")
    with open("other.csv", encoding="utf-8-sig", newline="") as file:
        shown = [row["document"] for row in csv.DictReader(file)]
    assert shown[::2] == [line["document"] for line in sheet]
    assert shown[1] == f"(the document of {rows[0]['item']})"


def test_json_lines_may_be_filled_in_place_or_answered_line_by_line(eros, sheet):
    for at, line in enumerate(sheet):
        for row in line["summaries"]:
            row |= {"true": at < 2 or not row["summary"].startswith("Not so"), "useful": at % 2 == 0}
    flat = [{"id": r["item"], "true": r["true"], "useful": r["useful"]} for line in sheet for r in line["summaries"]]
    for lines in (sheet, flat[::-1]):
        shares, printed, _ = read(eros, tiny.write_jsonl("filled.jsonl", lines))
        assert shares == [[100, 50], [25, 12.5]]
        gap = printed["systems"][1]["differences"]["true"]
        assert gap["low"] < gap["mean"] == -75 < gap["high"] < 0


@pytest.mark.parametrize(("yes", "no"), [("Yes.", " no"), ("TRUE", "FALSE"), ("1", "0"), ("Y", "n")])
def test_answers_are_read_as_people_type_them(eros, codes, yes, no):
    rows = [row for first, second in codes for row in ([first, yes, yes], [second, no, ""])]
    assert read(eros, fill("a.csv", rows))[0] == [[100, 100], [0, 0]]


def test_a_share_of_none_or_all_has_an_interval(eros, codes):
    rows = [row for first, second in codes for row in ([first, "yes", "no"], [second, "no", "no"])]
    first, second = read(eros, fill("a.csv", rows))[1]["systems"]
    found = first["scores"]["true"], second["scores"]["true"], *second["differences"].values()
    intervals = [(round(estimate["low"]), round(estimate["high"])) for estimate in found]
    assert intervals == [(63, 100), (0, 37), (-100, -26), (-37, 37)]  # The first two are Clopper-Pearson's for 8 rows.


def test_every_system_is_scored_on_the_same_documents(eros, codes):
    rows = [[first, "yes" if at < 4 else "no", "yes"] for at, (first, _) in enumerate(codes)]
    rows += [[second, "yes" if at < 4 else "", "yes"] for at, (_, second) in enumerate(codes)]
    shares, printed, err = read(eros, fill("a.csv", rows))
    assert (shares, printed["rows"]) == ([[100, 100], [100, 100]], 4)
    assert "`true` leaves out 4 of 8 documents" in err


def test_readers_are_averaged_and_their_agreement_is_cohens_kappa(eros, codes):
    items = [first for first, _ in codes] + [second for _, second in codes]
    for name, count in (("a.csv", 8), ("b.csv", 12)):
        fill(name, [[code, at < count, "yes"] for at, code in enumerate(items)])
    shares, printed, _ = read(eros, "a.csv", "b.csv")
    assert shares == [[100, 100], [25, 25]]
    assert printed["agreement"]["true"] == {"agreement": 75, "kappa": 0.5}
    assert printed["agreement"]["useful"] == {"agreement": 100, "kappa": None}
    assert (
        "75.0% of summaries; Cohen's kappa is 0.50" in eros("ratings", "a.csv", "b.csv", "--key", "sheet.key.json").out
    )


def test_training_rows_have_the_majoritys_labels_and_the_exact_texts(eros, sheet, codes):
    (first, second), (tie, _) = codes[:2]
    fill("a.csv", [[first, "yes", "yes", "n/a"], [second, "yes", "no", "Outvoted."], [tie, "yes", "yes"]])
    fill("b.csv", [[first, "yes", "yes"], [second, "no", "no", " Mended. "], [tie, "no", "yes"]])
    fill("c.csv", [[second, "no", "yes"]])
    *_, err = read(eros, "a.csv", "b.csv", "c.csv", "--output", "rows.jsonl")
    at = [row["document"] for row in ROWS].index(sheet[0]["document"])
    shared = {"id": ROWS[at]["id"], "document": ROWS[at]["document"]}
    assert sorted(tiny.read_jsonl("rows.jsonl"), key=lambda row: row["faithful"]) == [
        shared | {"prediction": f"Not so, {at}.", "faithful": False, "useful": False, "correction": "Mended."},
        shared | {"prediction": ROWS[at]["summary"], "faithful": True, "useful": True},
    ]
    assert "leaves out 14 of 16 summaries" in err


@pytest.mark.parametrize(
    ("answers", "flags", "message"),
    [
        (["maybe", "maybe"], "", "a.csv, line 2 (item-"),
        (["x", ""], "", "the column `true` holds 'x'"),
        (["", ""], "", "no document has an answer"),
        (["yes", "no"], "a.csv", "named twice"),
        (["yes", "no"], "--output a.csv", "is the file being read"),
    ],
)
def test_a_sheet_that_cannot_be_read_is_an_error_and_is_left_alone(eros, codes, answers, flags, message):
    before = Path(fill("a.csv", [[code, answer, "yes"] for code, answer in zip(codes[0], answers, strict=True)]))
    before = before.read_bytes()
    result = eros("ratings", "a.csv", *flags.split(), "--key", "sheet.key.json")
    assert (result.status, result.out, Path("a.csv").read_bytes()) == (1, "", before)
    assert message in result.err
