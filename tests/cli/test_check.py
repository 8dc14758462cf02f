import json

import pdf
import pytest
import tiny

from eros import CheckerConfig, CheckerTrainer

DOCUMENT = "this policy says that Acme collects your email. it costs £5 every day."
ROWS = [
    {"id": "true", "document": DOCUMENT, "prediction": "Acme collects your email.", "faithful": True, "pair": 1},
    {"id": "foreign", "document": "我们收集您的电子邮件地址。", "prediction": "我们收集数据。", "faithful": True},
    {"id": "false", "document": DOCUMENT, "prediction": "it\x1b[m costs $5.", "faithful": False, "pair": 1},
    {"id": "missed", "document": DOCUMENT, "prediction": "Acme sells it.", "faithful": False},
]


@pytest.fixture(scope="module")
def flags(extractor, tmp_path_factory):
    return ["--checker", tiny.save_nli(tmp_path_factory.mktemp("nli"), favoring="entailment"), "--extractor", extractor]


@pytest.fixture
def table(tmp_path):
    return tiny.write_jsonl(tmp_path / "a.jsonl", ROWS)


def test_a_table_gets_a_line_for_each_row_and_fails_only_if_strict(eros, flags, table):
    result = eros("check", table, *flags, "--json")
    rows = list(map(json.loads, result.out.splitlines()))
    assert [row["verdict"] for row in rows] == ["supported", "unverified", "unsupported", "supported"]
    for row, given in zip(rows, ROWS, strict=True):
        evidence = [found for claim in row["claims"] for found in claim["evidence"]]
        assert evidence and all(given["document"][e["start"] : e["end"]] == e["text"] for e in evidence)
    assert result.status == 0 and "does not know the language 'zh'" in result.err
    strict = eros("check", table, *flags, "--strict")
    assert (strict.status, "2 of 4 summaries are not supported" in strict.err) == (1, True)


def test_the_terminal_shows_the_worst_first_with_reason_and_passage(eros, flags, table):
    lines = eros("check", table, *flags).out.splitlines()
    assert [line.strip() for line in lines[:5]] == [
        "[false] unsupported",
        "1 unsupported of 1 claim",
        "✗ 0.25  it\\x1b[m costs «$5».",
        "not found: the source lacks '$5'",
        "source 48-70: it costs «£5 every day».",
    ]
    assert [line for line in lines if line.startswith("[")][1] == "[foreign] unverified"


def test_failed_claims_come_first_with_the_page_of_their_quote(eros, flags, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf.pdf_of(["Acme collects your email."], ["The plan costs 5 pounds a day."]))
    (tmp_path / "b.txt").write_text("Acme collects your email. The plan costs 6 pounds a day.")
    files = ["--source", tmp_path / "a.pdf", "--summary", tmp_path / "b.txt"]
    lines = [line.strip() for line in eros("check", *files, *flags).out.splitlines()]
    assert lines[1:3] == ["1 unsupported of 2 claims", "✗ 0.25  The plan costs «6 pounds» a day."]
    assert [lines[4], lines[6]] == ["page 2: The plan costs «5» pounds a day.", "page 1: Acme collects your email."]


def test_its_rows_train_a_checker_claim_by_claim(eros, flags, extractor, tmp_path):
    rows = [ROWS[0] | {"prediction": "Acme collects your email. It costs $5."}, ROWS[1], ROWS[3]]
    eros("check", tiny.write_jsonl(tmp_path / "a.jsonl", rows), *flags, "--output", labeled := tmp_path / "b.jsonl")
    options = {"model_name_or_path": flags[1], "extractor": extractor, "synthetic_errors": 0, "use_cpu": True}
    trainer = CheckerTrainer(args=CheckerConfig(train_file=labeled, output_dir=tmp_path / "out", **options))
    assert [[[claim for _, claim in part] for part in group] for group in trainer.train_dataset] == [
        [["Acme collects your email."], []],
        [[], ["Acme costs $5."]],
        [["Acme sells it."], []],
    ]


def test_one_source_and_one_summary(eros, flags, tmp_path):
    (tmp_path / "a.html").write_text(f"<html><body><p>{DOCUMENT}</p></body></html>")
    (tmp_path / "b.txt").write_text("Cobalt collects it.\n", encoding="utf-16")
    files = ["--source", tmp_path / "a.html", "--summary", tmp_path / "b.txt"]
    [claim] = json.loads(eros("check", *files, *flags, "--json").out)["claims"]
    assert (claim["reason"], claim["evidence"][0]["text"]) == ("the source lacks 'Cobalt'", DOCUMENT[:47])
    assert "both --source FILE and --summary FILE" in eros("check", *files[:2], *flags).err
    assert "is the file being read" in eros("check", *files, *flags, "--html", files[1]).err


def test_score_rates_the_checker_against_the_labels(eros, flags, table, tmp_path):
    scores = json.loads(eros("check", table, *flags, "--score", "--json").out)
    names = ("rows", "balanced_accuracy", "false_caught", "true_passed", "pairs_ranked", "unverified")
    assert [scores[name] for name in names] == [4, 0.5, 0.5, 0.5, 1, 1]
    bad = tiny.write_jsonl(tmp_path / "b.jsonl", [ROWS[0] | {"faithful": "maybe"}])
    assert "line 1 (id true): the column `faithful` holds 'maybe'" in eros("check", bad, *flags, "--score").err


def test_evaluate_and_compare_report_supported_claims_beside_density(eros, flags, table, tmp_path):
    rows = [ROWS[0], ROWS[2] | {"prediction": "Acme collects it. it costs $5."}]
    ours = tiny.write_jsonl(tmp_path / "b.jsonl", rows)
    scores = json.loads(eros("evaluate", ours, *flags, "--json").out)
    assert [scores[name] for name in ("supported_claims", "supported_summaries")] == [75, 50]
    plain = json.loads(eros("evaluate", ours, *flags[2:], "--json").out)
    assert "supported_claims" not in plain and plain["density"] == scores["density"] > 2
    other = tiny.write_jsonl(tmp_path / "c.jsonl", [row | {"prediction": "Acme collects."} for row in rows])
    systems = json.loads(eros("compare", ours, other, *flags, "--json").out)["systems"]
    assert systems[1]["differences"]["supported_summaries"]["mean"] == 50
    assert "--candidates has no effect without --verify" in eros("evaluate", ours, "--candidates", 3).err


def test_evaluate_warns_of_a_language_that_the_tagger_does_not_know_and_counts_its_words(eros, tmp_path):
    result = eros("evaluate", tiny.write_jsonl(tmp_path / "b.jsonl", ROWS[1:2]), "--json")
    assert json.loads(result.out)["words_per_summary"] == 6 and "in a language that spacy" in result.err
