import json
from pathlib import Path

import pytest
import tiny
import yaml

from benchmarks.tables import metrics, runner
from benchmarks.tables.__main__ import main
from benchmarks.tables.broken_names import broken_names
from benchmarks.tables.markdown import COLUMNS
from benchmarks.tables.plan import TABLES, Plan
from eros import DPOConfig, Entity, ErosError, ExtractorConfig, PPOConfig, SFTConfig


@pytest.fixture
def table(extractor, eros, tmp_path, monkeypatch, capsys):
    """Run a table of the given systems, and return its lines and the commands that made something."""
    monkeypatch.chdir(tmp_path)
    Path("tiny").mkdir()
    for split in ("train", "test"):
        tiny.write_jsonl(f"tiny/{split}.jsonl", tiny.pairs(4))
    commands = []

    def in_this_process(*arguments):
        commands.append(arguments[0])
        result = eros(*arguments)
        assert result.status == 0, result.err
        return result.out

    def run(systems):
        plan = {"set": "tiny", "extractor": extractor, "systems": systems}
        plan |= {"columns": ["rouge", "rouge1_recall", "words"], "compared": ["rougeL"]}
        Path("small.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
        commands.clear()
        main()
        return capsys.readouterr().out.splitlines(), [command for command in commands if command != "compare"]

    monkeypatch.setattr(runner, "eros", in_this_process)
    monkeypatch.setattr("sys.argv", ["tables", "small.yaml", ".", "--out", "out"])
    return run


def test_a_table_is_scored_and_only_what_changed_is_made_again(table, trained):
    quick = {"max_steps": 1, "learning_rate": 1e-6, "max_target_length": 20, "use_cpu": True}
    systems = {
        "lead": {"title": "Lead", "first_words": 3},
        "sft": {"title": "SFT", "against": ["lead"], "command": "sft", "start": trained, "options": quick},
        "ppo": {"command": "ppo", "start": "sft", "options": quick | {"rewards": ["rouge_l"]}},
        "short": {"title": "Short", "command": "export", "start": "ppo", "flags": "--max-target-length 2"},
    }
    lines, commands = table(systems)
    assert commands == ["evaluate", "sft", "evaluate", "ppo", "export", "evaluate"]
    assert lines[2:4] == ["| Lead | 0.0 / 0.0 / 0.0 | 0.0 | 3.0 |", "| SFT | 100.0 / 100.0 / 100.0 | 100.0 | 5.5 |"]
    assert lines[4].startswith("| Short |") and "100.0 /" not in lines[4]
    assert lines[-1] == "| SFT | Lead | **+100.0** (100.0, 100.0) |"
    assert table(systems) == (lines, [])
    systems["ppo"]["options"]["max_steps"] = 2
    assert table(systems)[1] == ["ppo", "export", "evaluate"]
    tiny.write_jsonl("tiny/train.jsonl", tiny.pairs(3))
    assert table(systems)[1] == commands[1:]


def test_picked_sentences_and_other_peoples_summaries_are_scored_as_they_are(table, bart):
    rows = [
        {"document": f"It rains today. {row['summary']}. It is late.", "summary": f"{row['summary']}."}
        for row in tiny.pairs(8)
    ]
    for split in ("train", "test"):
        tiny.write_jsonl(f"tiny/{split}.jsonl", rows)
    tiny.write_jsonl("theirs.jsonl", [row | {"prediction": "Nothing"} for row in rows])
    picking = {"max_steps": 1, "pick_ratio": 1, "use_cpu": True}
    systems = {
        "sft": {"command": "sft", "start": str(bart), "options": picking},
        "picks": {"title": "Picks", "start": "sft", "picks": True},
        "theirs": {"title": "Theirs", "predictions": "theirs.jsonl"},
    }
    lines, _ = table(systems)
    assert lines[2].startswith("| Picks | 100.0 / 100.0 / 100.0 |")
    assert lines[3] == "| Theirs | 0.0 / 0.0 / 0.0 | 0.0 | 1.0 |"


def test_a_system_with_seeds_is_their_mean(tmp_path, monkeypatch):
    Path(tmp_path, "a.yaml").write_text("{set: a, columns: [], compared: [], systems: {sft: {seeds: [1, 2, 3]}}}")
    rows = {1: (10, None), 2: (20, 50), 3: (60, 100)}

    def scores(self, name, seed):
        row = {"id": 7, "prediction": f"seed {seed}", "rougeL": rows[seed][0], "src_p": rows[seed][1]}
        return Path(tiny.write_jsonl(tmp_path / f"{seed}.jsonl", [row]))

    monkeypatch.setattr(runner.Runner, "scores", scores)
    means = runner.Runner(Plan.read(str(tmp_path / "a.yaml")), tmp_path, tmp_path, "test", False).mean_scores("sft")
    assert json.loads(means.read_text()) == {"id": 7, "prediction": "seed 1", "rougeL": 30, "src_p": 75}


def test_a_missing_file_is_named(table):
    with pytest.raises(ErosError, match=r"theirs\.jsonl: there is no such file"):
        table({"theirs": {"title": "Theirs", "predictions": "theirs.jsonl"}})


@pytest.mark.parametrize("name", TABLES)
def test_each_table_names_systems_columns_and_options_that_exist(name):
    plan = Plan.read(name)
    assert {*plan.columns, *plan.compared} <= set(COLUMNS)
    configs = {"sft": SFTConfig, "ppo": PPOConfig, "dpo": DPOConfig, "train-extractor": ExtractorConfig}
    for system in plan.systems.values():
        assert all(plan.systems[baseline].title for baseline in system.against)
        assert system.start in (None, *plan.systems) or "/" in system.start
        if options := system.config():
            assert set(options) <= set(configs[system.command].__dataclass_fields__)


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


def test_entity_scores_leave_out_what_the_source_lacks(extractor):
    documents, summaries = ["by Acme and Cobalt"], ["Acme pays Dunmore"]
    entities = [[Entity(name, "ORG", 0, len(name)) for name in ("Acme", "Acme", "Cobalt", "Dunmore")]]
    assert metrics.supported_recall(documents, summaries, entities) == [50]
    assert metrics.supported_entities(documents, entities) == [2]
    assert metrics.src_p_by(extractor, documents, summaries) == [50]
