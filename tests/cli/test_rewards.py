"""`eros rewards`, and rewards in `eros compare`."""

import json
import shutil

import pytest
import tiny

PLUGIN = """
def short(completions, **kwargs):
    return [-len(text.split()) for text in completions]

def constant(completions, **kwargs):
    return [1.0] * len(completions)

def broken(completions, **kwargs):
    import json
    return json.loads("{")
"""


@pytest.fixture
def plugin(tmp_path):
    (path := tmp_path / "mine.py").write_text(PLUGIN)
    return path


def test_it_gives_means_the_spread_within_a_document_and_what_cheats_earn(eros, extractor, plugin, tmp_path):
    [row] = tiny.pairs(1)  # Its reference has five words.
    table = tiny.write_jsonl(tmp_path / "a.jsonl", [row | {"prediction": text} for text in ("a b", "a b c d e f")])
    command = ["rewards", table, "--extractor", extractor, "--rewards", "rouge_l", f"{plugin}:short=2"]
    found = json.loads(eros(*command, "--json").out)
    short, rouge = found["rewards"]["short"], found["rewards"]["rouge_l"]
    assert (short["reference"], short["prediction"], short["spread"]) == (-5, -4, 2)
    assert (short["cheats"]["names"], short["cheats"]["pasted"], max(rouge["cheats"].values())) == (1, 0, 0)
    assert (found["total"]["reference"], found["total"]["spread"]) == (1 - 10, 4)
    harder = json.loads(eros(*command, "--honest", "prediction", "--json").out)["rewards"]["rouge_l"]
    assert (harder["reference"], harder["cheats"]["names"]) == (1, 1)  # "a b" shares no word with the reference.
    shown = eros(*command)
    assert "Best, at -4.000: [r0] a b" in shown.out and "a list of names earns as much" in shown.err


def test_it_samples_from_a_model_and_reads_a_runs_samples(eros, trained, extractor, ppo, plugin, tmp_path):
    table = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(2))
    result = eros("rewards", table, "--model", trained, "--rewards", f"{plugin}:constant", "--json")
    assert json.loads(result.out)["total"]["spread"] == 0 and "would learn nothing" in result.err
    ppo(rewards="rouge_l", num_generations=4, max_steps=2).train()
    samples = tmp_path / "ppo/samples.jsonl"
    found = json.loads(eros("rewards", samples, "--rewards", "rouge_l", "--extractor", extractor, "--json").out)
    logged = [row["rewards/rouge_l"] for row in tiny.read_jsonl(samples)]
    assert found["total"]["prediction"] == pytest.approx(sum(logged) / 8) and found["rows"] == 2


def test_a_failure_points_into_the_users_file(eros, extractor, plugin, tmp_path):
    table = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(1))
    assert (
        f"({plugin}, line 10)" in eros("rewards", table, "--extractor", extractor, "--rewards", f"{plugin}:broken").err
    )


def test_compare_scores_by_a_runs_rewards_but_runs_no_strangers_code(eros, trained, ppo, plugin, tmp_path, monkeypatch):
    ppo(rewards=[f"{plugin}:short", "src_p"], max_steps=1).train()
    table = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(3))
    command = ["compare", trained, tmp_path / "ppo", "--data", table, "--json"]

    def added(*flags):
        differences = json.loads(eros(*command, *flags).out)["systems"][1]["differences"]
        return [name for name in differences if name.startswith(("rewards/", "constant"))]

    assert added() == ["rewards/short", "rewards/src_p"]
    assert added("--rewards", "rouge_l", "--metrics", f"{plugin}:constant") == ["constant", "rewards/rouge_l"]
    monkeypatch.setenv("EROS_CACHE", str(tmp_path / "another user"))
    assert added() == ["rewards/src_p"]


def test_compare_decodes_all_as_the_first_unless_told_otherwise(eros, trained, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    generation = json.loads((other / "generation_config.json").read_text()) | {"min_new_tokens": 18}
    (other / "generation_config.json").write_text(json.dumps(generation))
    command = ["compare", trained, other, "--data", tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(2)), "--json"]
    alike, own = (json.loads(eros(*command, *flags).out)["systems"][1] for flags in ([], ["--own-decoding"]))
    assert alike["differences"]["rougeL"]["mean"] == 0 > own["differences"]["rougeL"]["mean"]


def test_compare_keeps_the_custom_columns_of_per_row_files(eros, extractor, plugin, tmp_path):
    for name, text in (("a", "one"), ("b", "one two three")):
        table = tiny.write_jsonl(tmp_path / "in.jsonl", [row | {"prediction": text} for row in tiny.pairs(2)])
        flags = ["--metrics", f"{plugin}:short", "--per-row", tmp_path / f"{name}.jsonl", "--extractor", extractor]
        eros("evaluate", table, *flags)
    found = json.loads(eros("compare", tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--json").out)
    assert found["systems"][1]["differences"]["short"]["mean"] == -2
