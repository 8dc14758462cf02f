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
