import json

import pytest
import tiny

from eros import SFTConfig
from eros.model.loader import load_model
from eros.training.verdict import Verdict


def results(folder):
    return json.loads((folder / "eval_results.json").read_text())


def rows(reward=0.0, prediction="w{at} sells the data of x{at} to y{at}.", names=2, **scores):
    usual = {"rougeL": 30.0, "src_p": 90.0, "words_per_summary": 20, "density": 2.0}
    entities = [{"text": f"name {number}", "supported": True} for number in range(names)]
    return [
        {"prediction": prediction.format(at=at), "entities": entities, "reward": reward + at, "scores": usual | scores}
        for at in range(10)
    ]


@pytest.mark.parametrize(
    ("after", "word", "alarms"),
    [
        (rows(), "no clear change", []),
        (rows(1), "better", []),
        (rows(-1), "worse", []),
        (rows(1, words_per_summary=8), "no clear change", ["shrink"]),
        (rows(1, density=9), "no clear change", ["paste their source"]),
        (rows(1, names=0), "no clear change", ["go vague"]),
        (rows(1, "w{at} sells it and sells it and sells it."), "no clear change", ["repeat themselves"]),
        (rows(1, "They talk about the w{at}."), "no clear change", ["template"]),
        (rows(1, rougeL=20), "worse", ["diverging"]),
    ],
)
def test_a_higher_reward_is_better_only_without_an_alarm(after, word, alarms):
    verdict = Verdict(rows(), after, "reward", 1, rewarded=True)
    assert (verdict.word, list(verdict.alarms)) == (word, alarms)


@pytest.mark.parametrize(("words", "alarms"), [(8, []), (3, ["shrink"]), (40, ["swell"])])
def test_coming_to_the_references_length_is_no_alarm(words, alarms):
    after = [row | {"reference": "word " * 10} for row in rows(1, words_per_summary=words)]
    assert list(Verdict(rows(), after, "reward", 1, rewarded=True).alarms) == alarms


def test_a_few_rows_that_agree_decide_nothing():
    assert Verdict(rows()[:3], rows(1)[:3], "reward", 1, rewarded=True).word == "no clear change"


def test_a_gamed_reward_raises_an_alarm_and_is_not_called_better(ppo, tmp_path, caplog):
    def short(completions, **kwargs):
        return [-len(text) / 20 for text in completions]

    options = {"num_generations": 4, "kl_coef": 0, "learning_rate": 1e-2, "max_steps": 15, "temperature": 2.0}
    ppo(rewards=short, validation=tiny.pairs(), **options).train()
    found = results(tmp_path / "ppo")
    assert found["differences"]["rewards/short"]["low"] > 0 > found["differences"]["rougeL"]["high"]
    assert found["verdict"] == "worse" and found["alarms"][0].startswith("The summaries shrink")
    assert caplog.text.count("alarm. The summaries shrink") == 1


@pytest.mark.parametrize("use_peft", [False, True])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_start_that_is_clearly_better_is_what_is_saved(ppo, trained, tmp_path, caplog, in_memory, use_peft):
    options = {"learning_rate": 0.3, "max_steps": 2, "eval_steps": 2, "use_peft": use_peft, "kl_coef": 0}
    model = load_model(trained) if in_memory else trained
    ppo(model=model, rewards="rouge_l", validation=tiny.pairs(), **options).train()
    found = results(tmp_path / "ppo")
    assert (found["verdict"], found["step"], found["saved"]) == ("worse", 0, found["start"])
    start, saved = (tiny.log_probs(load_model(folder), tiny.pairs()) for folder in (trained, tmp_path / "ppo"))
    assert (saved - start).abs().max() < 1e-5 and "it is what is saved" in caplog.text


def test_sft_is_held_against_the_untrained_model_and_keeps_every_summary(sft, tmp_path):
    sft(
        validation=tiny.pairs(),
        max_steps=40,
        eval_steps=40,
        max_target_length=12,
        eval_on_start=SFTConfig.eval_on_start,
    ).train()
    found = results(tmp_path / "sft")
    gain = found["saved"]["eval_rougeL"] - found["start"]["eval_rougeL"]
    assert (found["verdict"], found["differences"]["rougeL"]["mean"]) == ("better", pytest.approx(gain))
    assert [row["step"] for row in tiny.read_jsonl(tmp_path / "sft/samples.jsonl")] == [0] * 8 + [40] * 8


@pytest.mark.parametrize("rewarded", [False, True])
@pytest.mark.parametrize("change", [{"supported_claims": 10.0}, {"hedged_summaries": 50.0}])
def test_false_claims_and_hedges_raise_an_alarm_in_either_stage(change, rewarded):
    before = {"supported_claims": 90.0, "hedged_summaries": 5.0}
    verdict = Verdict(rows(**before), rows(1, **before | change), "reward", 1, rewarded)
    assert verdict.word == "no clear change" and next(iter(change)) in "".join(verdict.alarms.values())


@pytest.mark.parametrize(("gain", "weight", "word"), [(1, 1, "better"), (0, 1, "no clear change"), (-1, -1, "better")])
def test_a_run_is_not_better_while_an_added_reward_stands_still(gain, weight, word):
    before, after = ([row | {"rewards/mine": value} for row in rows(at)] for at, value in enumerate((0, gain)))
    verdict = Verdict(before, after, "reward", 1, True, [("mine", weight)])
    assert verdict.word == word and ("mine did not clearly gain" in verdict.lines()[-1]) == (word != "better")


def test_without_a_validation_file_both_stages_hold_out_the_same_rows(sft, ppo, trained, tmp_path):
    table = tiny.pairs(56)
    first = sft(rows=table, eval_on_start=True, max_target_length=12, checker=f"{tiny.__file__}:by_words")
    first.train()
    second = ppo(model=tmp_path / "sft", rows=table[::-1], checker=f"{tiny.__file__}:by_words")
    second.train()
    held = {row.example.id for row in first.setup.validation}
    assert len(held) == 5 and held == {row.example.id for row in second.setup.validation}
    assert held.isdisjoint(row.example.id for run in (first, second) for row in run.setup.train)
    untrained = results(tmp_path / "sft")["start"]
    found = results(tmp_path / "ppo")
    for name in ("rougeL", "supported_claims", "hedged_summaries"):
        gap = found["against_untrained"]["differences"][name]["mean"]
        last = tiny.read_jsonl(tmp_path / "ppo/metrics.jsonl")[-1]
        assert gap == pytest.approx(last[f"eval_{name}"] - untrained[f"eval_{name}"])
    logged = tiny.read_jsonl(tmp_path / "sft/metrics.jsonl")
    assert [row["step"] for row in logged if "eval_rougeL" in row] == [0, 3]
    for options in ({"eval_strategy": "no"}, {"validation_split_percentage": 0}):
        assert len(sft("all", rows=table, **options).setup.train) == 56


def validated_ids(folder):
    by_step = {}
    for row in tiny.read_jsonl(folder / "samples.jsonl"):
        if row["split"] == "validation":
            by_step.setdefault(row["step"], set()).add(row["id"])
    return by_step


def test_both_stages_validate_on_one_sample_of_a_large_table_and_on_all_rows_at_the_end(sft, ppo, tmp_path, caplog):
    caplog.set_level("INFO", "eros")
    table, options = tiny.pairs(12), {"max_eval_samples": 5, "max_steps": 2, "eval_steps": 1, "eval_on_start": True}
    first = sft(validation=table, max_target_length=12, **options)
    first.train()
    second = ppo(model=tmp_path / "sft", validation=table[::-1], seed=7, **options)
    second.train()
    sample = validated_ids(tmp_path / "sft")[0]
    assert len(sample) == 5 and sample != {row["id"] for row in table[:5]}
    for name, trainer in {"sft": first, "ppo": second}.items():
        found = results(tmp_path / name)
        assert validated_ids(tmp_path / name) == {0: sample, 1: sample, 2: sample}
        assert [found[part]["eval_rows"] for part in ("start", "saved", "all_rows")] == [5, 5, 12]
        assert found["all_rows"].items() <= trainer.evaluate().items()
    assert "against_untrained" in found and "a fixed sample of 5 rows" in caplog.text


@pytest.mark.parametrize(("given", "size"), [(None, 5), (6, 6), (0, 12)])
def test_a_resumed_run_keeps_its_sample_and_compares_no_scores_of_another(sft, tmp_path, caplog, given, size):
    options = {"validation": tiny.pairs(12), "eval_steps": 1, "eval_on_start": True, "max_target_length": 12}
    sft(max_steps=1, max_eval_samples=5, **options).train()
    sft(max_steps=2, max_eval_samples=given, **options).train(resume_from_checkpoint=True)
    found, ids = results(tmp_path / "sft"), validated_ids(tmp_path / "sft")
    assert found["saved"]["eval_rows"] == size and ("all_rows" in found) == (size < 12)
    assert (ids[0] == ids[2]) == ("verdict" in found) == ("chosen from here on" not in caplog.text) == (given is None)
