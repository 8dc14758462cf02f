import json
import random
import re
from pathlib import Path

import pytest
import tiny

ENTITY_FIELDS = {"text", "label", "start", "end", "supported", "copied", "source_start", "source_end"}
SCORES = {"rows", "rouge1", "rouge2", "rougeL", "rougeLsum", "src_p", "sum_p", "sum_r", "sum_f"}
SCORES |= {"entities_per_summary", "words_per_summary"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl("pairs.jsonl", tiny.pairs(7))


def json_lines(result):
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_summarize_prints_a_line_a_document_in_input_order(eros, trained):
    Path("last.txt").write_text(tiny.pairs()[7]["document"])
    rows = json_lines(eros("summarize", "pairs.jsonl", "last.txt", "--model", trained, "--json", "--batch_size", 3))
    assert [row["id"] for row in rows] == [f"r{at}" for at in range(7)] + ["last.txt"]
    assert [row["prediction"] for row in rows] == [row["summary"] for row in tiny.pairs()]
    assert set(rows[0]["entities"][0]) == ENTITY_FIELDS
    assert eros("summarize", "last.txt", "--model", trained).out == tiny.pairs()[7]["summary"] + "\n"


def test_evaluate_scores_a_model(eros, trained):
    [scores] = json_lines(eros("evaluate", "pairs.jsonl", "--model", trained, "--json", "--per-row", "new/rows.jsonl"))
    assert set(scores) >= SCORES
    assert (scores["rows"], scores["rougeL"], scores["src_p"], scores["entities_per_summary"]) == (7, 100, 100, 2)
    rows = tiny.read_jsonl("new/rows.jsonl")
    printed = json_lines(eros("summarize", "pairs.jsonl", "--model", trained, "--json"))
    assert [{name: row[name] for name in printed[0]} for row in rows] == printed


def test_evaluate_gives_the_mean_of_the_rows_in_any_order(eros, extractor):
    rows = [
        row | {"prediction": f"{tiny.NAMES[at % 3]} shares {'more ' * at}email"}
        for at, row in enumerate(tiny.pairs(20))
    ]
    results = []
    for _ in range(3):
        file = tiny.write_jsonl("rows.jsonl", rows)
        results += json_lines(eros("evaluate", file, "--extractor", extractor, "--json", "--per-row", "out.jsonl"))
        random.Random(0).shuffle(rows)
    assert results[0] == results[1] == results[2]
    per_row = tiny.read_jsonl("out.jsonl")
    assert 0 < results[0]["src_p"] < 100
    for name in SCORES - {"rows"}:
        assert results[0][name] == pytest.approx(sum(row[name] for row in per_row) / 20)


def test_evaluate_without_references_gives_what_needs_none(eros, extractor):
    Path("a.csv").write_text("text,guess\nto Acme,Acme pays Cobalt\nto Acme,\n")
    result = eros("evaluate", "a.csv", "--prediction-column", "guess", "--extractor", extractor, "--json")
    [scores] = json_lines(result)
    assert (scores["src_p"], scores["empty_summaries"], "rougeL" in scores) == (50, 1, False)
    assert "no reference column" in result.err


def test_evaluate_scores_a_model_on_a_text_file(eros, trained):
    Path("a.txt").write_text(tiny.pairs()[0]["document"])
    [scores] = json_lines(eros("evaluate", "a.txt", "--model", trained, "--json"))
    assert (scores["rows"], scores["src_p"], scores["entities_per_summary"]) == (1, 100, 2)


def test_extract_prints_the_text_as_read_and_its_entities(eros, extractor):
    Path("a.txt").write_bytes("🙂 to\r\nAcme".encode("utf-8-sig"))
    entities = [{"text": "Acme", "label": "ORG", "start": 5, "end": 9}]
    expected = [{"id": "a.txt", "text": "🙂 to\nAcme", "entities": entities}]
    assert json_lines(eros("extract", "a.txt", "--extractor", extractor, "--json")) == expected


def test_users_text_cannot_steer_the_terminal(eros, extractor):
    tiny.write_jsonl(
        "a.jsonl", [{"id": "\x1b[2J[red]", "document": "Acme\x1b[31m\x9b1m"}, {"id": "\x1b[2J", "document": ""}]
    )
    for flags in ([], ["--skip-blank-rows"], ["--skip-blank-rows", "--json"]):
        result = eros("extract", "a.jsonl", "--extractor", extractor, *flags)
        assert "[2J" in result.out + result.err
        assert not {"\x1b", "\x9b"} & set(result.out + result.err)


def test_data_stats_and_filter(eros, bart, extractor):
    rows = [
        {"document": "Acme pays Cobalt", "summary": "Acme pays Fathom", "kept": "no"},
        {"document": "Acme pays Cobalt" + " every day" * 30, "summary": "Cobalt gains", "kept": "yes"},
    ]
    common = [tiny.write_jsonl("a.jsonl", rows), "--extractor", extractor, "--json"]
    [stats] = json_lines(eros("data", "stats", *common, "--model", bart, "--max-source-length", 30))
    expected = {"rows": 2, "entities_per_document": 2, "entities_per_summary": 1.5, "src_p": 75, "src_r": 50}
    expected |= {"documents_cut": 50, "summaries_cut": 0, "kept_by_filter": 50, "words_per_document": 33}
    assert {name: stats[name] for name in expected} == expected
    assert json_lines(eros("data", "filter", *common, "b.jsonl")) == [{"rows": 2, "kept": 1, "dropped": 1}]
    assert tiny.read_jsonl("b.jsonl") == rows[1:]


def test_init_writes_the_starter_files_and_spares_edited_ones(eros):
    assert eros("init", "project").status == 0
    for name in ("recipes/ppo.py", "recipes/configs/demo_sft.yaml", "examples/plugins/no_repeats.py"):
        assert Path("project", name).stat().st_size
    assert not Path("project/recipes/checker_data").exists()
    Path("project/recipes/ppo.py").write_text("mine")
    assert eros("init", "project").status == 1
    assert Path("project/recipes/ppo.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate pairs.jsonl", "no prediction column.*or write the summaries with --model"),
        ("evaluate pairs.jsonl --num-beams 2", "--num_beams has no effect without --model"),
        ("evaluate pairs.jsonl --model MODEL --per-row pairs.jsonl", "is the file being read"),
        ("evaluate pairs.jsonl --model MODEL --per-row pairs.jsonl/out.jsonl", "cannot write there"),
        ("evaluate pairs.jsonl --model MODEL --per-row out.csv", "Name the file out.jsonl"),
        ("summarize none.txt --model MODEL", "none.txt: cannot read it"),
        ("summarize pairs.jsonl --model MODEL --device abacus", "device 'abacus' cannot be used"),
        ("summarize pairs.jsonl --model MODEL --batch-size 0", "batch_size is 0"),
        ("summarize pairs.jsonl --model ./none", "no such folder"),
        ("data filter pairs.jsonl pairs.jsonl", "is the file being read"),
        ("merge MODEL merged", "no LoRA adapter"),
        ("merge MODEL .", "is there already"),
        ("sft", "no training data"),
        ("sft --config none.yaml", "none.yaml: cannot read it"),
        ("ppo --train_file pairs.jsonl", "runs/sft: there is no such folder"),
        ("ppo --train_file pairs.jsonl --resume_from_checkpoint last", "has no trainer_state.json"),
    ],
)
def test_bad_input_is_one_message_and_loses_nothing(eros, trained, command, message):
    result = eros(*command.replace("MODEL", trained).split())
    assert (result.status, result.out) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", result.err)
    assert [path.name for path in Path().iterdir()] == ["pairs.jsonl"]
    assert tiny.read_jsonl("pairs.jsonl") == tiny.pairs(7)
