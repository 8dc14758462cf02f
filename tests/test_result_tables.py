import json
import logging
from pathlib import Path

import pytest
import tiny
import yaml

from benchmarks import decode_speed
from benchmarks.tables.__main__ import main
from benchmarks.tables.broken_names import broken_names
from benchmarks.tables.markdown import tables
from benchmarks.tables.plan import CONFIGS, Plan
from benchmarks.tables.scores import score
from eros.data.examples import Example


@pytest.fixture
def table(trained, extractor, tmp_path, monkeypatch, capsys, caplog):
    """Runs a small table, and returns its lines and the rows that it trained."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "eros")
    for split in ("train", "validation", "test"):
        tiny.write_jsonl(f"{split}.jsonl", tiny.pairs(4))

    def run(steps=1):
        quick = {"max_steps": 1, "learning_rate": 1e-6, "freeze_encoder": True, "max_target_length": 20}
        rewarded = {"max_steps": steps, "rewards": tiny.PAPERS_REWARDS}
        rows = {
            "lead": {"title": "Lead", "first_words": 3},
            "sft": {"title": "SFT", "against": "lead", "stage": "sft", "model": trained, "options": quick},
            "ppo": {"title": "PPO", "stage": "ppo", "start": "sft", "options": quick | rewarded},
            "short": {"title": "Short", "start": "ppo", "decoding": {"max_target_length": 2}},
        }
        plan = {"files": {"summaries": "{split}.jsonl"}, "extractor": extractor, "independent": extractor}
        plan |= {"columns": ["rouge", "src_p", "words"], "compared": ["rougeL"], "rows": rows}
        Path("small.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
        monkeypatch.setattr("sys.argv", ["tables", "small.yaml", "."])
        caplog.clear()
        main()
        return capsys.readouterr().out.splitlines(), [line for line in caplog.messages if line.startswith("Training ")]

    return run


def test_a_table_is_scored_and_only_a_changed_row_is_trained_again(table):
    lines, trained = table()
    assert trained == ["Training sft.", "Training ppo."]
    assert lines[2:4] == ["| Lead | 0.0 / 0.0 / 0.0 |  | 3.0 |", "| SFT | 100.0 / 100.0 / 100.0 | 100.0 | 5.5 |"]
    assert lines[5].startswith("| Short |") and "100.0 /" not in lines[5]
    assert lines[-1] == "| SFT | Lead | **+100.0** (100.0, 100.0) |"
    assert table() == (lines, [])
    assert table(steps=2)[1] == ["Training ppo."]
    tiny.write_jsonl("train.jsonl", tiny.pairs(3))
    assert table(steps=2)[1] == ["Training sft.", "Training ppo."]


def test_a_row_with_seeds_is_their_mean_and_starts_from_the_same_seed(tmp_path):
    rows = {"sft": {"title": "SFT", "stage": "sft", "seeds": [1, 2]}, "export": {"start": "sft", "seeds": [1]}}
    values = {"files": {}, "extractor": "", "independent": "", "columns": ["rougeL"], "compared": [], "rows": rows}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(values))
    plan = Plan.read(str(tmp_path / "a.yaml"), tmp_path, tmp_path, bf16=False)
    assert (plan.rows["sft_2"].options, plan.rows["export_1"].start) == ({"seed": 2}, "sft_1")
    done = {name: {"rows": [{"rougeL": x}], "minutes": 1} for name, x in (("sft", 10), ("sft_1", 20), ("sft_2", 60))}
    assert tables(plan, done).splitlines()[2:4] == ["| SFT | 30.0 |", ""]
    del done["sft_2"]
    assert "| SFT (2 of 3 seeds) | 15.0 |" in tables(plan, done)


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("#Person2# is #Person1#'#Person1#'s daughter.", ["#Person1#'#Person1#"]),
        ("#Person1# asks #Pperson2# and #Person2.", ["#Pperson2#", "#Person2"]),
        ("It is Halvanyx Media Media, or Halvanix.", ["Media Media", "Halvanix"]),
        ("#Person1# likes Duran Duran, Paris and #Person2#'s Halvanyx Media.", []),
        ("#Person1# tells #Person2# #Person2#'s room is ready.", []),
    ],
)
def test_a_stuttered_or_garbled_name_is_found(summary, expected):
    assert broken_names(summary, "#Person1#: Duran Duran?\n#Person2#: Halvanyx Media.") == expected


def test_supported_recall_leaves_out_what_the_source_lacks(extractor):
    example = Example(1, "by Acme and Cobalt", "row 1", "Acme pays Cobalt and Dunmore")
    [row] = score([example], ["Acme pays Dunmore"], extractor, extractor)
    assert [round(row[name]) for name in ("sum_r", "supported_recall")] == [67, 50]
    assert row["src_p_sets"] == row["src_p_independent"] == 50


@pytest.mark.parametrize(
    "path", sorted((CONFIGS.parents[1] / "benchmarks/tables").glob("*.yaml")), ids=lambda p: p.stem
)
def test_each_row_names_rows_and_configs_that_exist(path, tmp_path, monkeypatch):
    monkeypatch.setattr(Plan, "file", lambda *arguments: path)
    plan = Plan.read(path.stem, tmp_path, tmp_path, bf16=False)
    for row in plan.rows.values():
        assert {row.start, row.against} <= {None, *plan.rows}
        assert bool(plan.settings(row)["options"]) == bool(row.stage)
        if row.without:
            fewer, whole = (plan.settings(each)["options"]["rewards"] for each in (row, plan.rows[row.against]))
            assert [spec.partition("=")[0] for spec in whole if spec not in fewer] == [row.without]


def test_the_benchmark_of_decoding_runs_each_case(bart, tmp_path, monkeypatch, capsys):
    rows = tiny.write_jsonl(tmp_path / "rows.jsonl", tiny.pairs(8))
    monkeypatch.setattr("sys.argv", ["decode_speed", str(rows), "--model", str(bart)])
    monkeypatch.setattr(decode_speed, "TOKENS", 4)
    monkeypatch.setattr(decode_speed, "choose_matmul_backend", lambda: None)
    decode_speed.main()
    cases = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(case["rows"], case["beams"]) for case in cases] == [(1, 1), (8, 1), (8, 4)]
