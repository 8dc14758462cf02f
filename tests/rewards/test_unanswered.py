import json

import pytest
from chat_server import prompt_of

from eros import ErosError
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score

SOURCE = "We collect your email. We never sell it."
ANSWERS = {"We collect it.": "Yes", "We sell it.": "No", "We lose it.": ""}


@pytest.fixture(autouse=True)
def judge(chat_server):
    chat_server.answer = lambda request: ANSWERS.get(prompt_of(request).split("<claim>\n")[1].split("\n")[0], "No")


def scored(name, completions, prompts):
    rewards = load_rewards([{"name": name, "weight": 2, "args": {"checker": "llm:big"}}])
    inputs = {"prompts": prompts, "completions": completions, "references": completions}
    return score(rewards, inputs | {"completion_entities": [[]] * len(prompts)}, completions)


@pytest.mark.parametrize("name", ["claims", "all_claims", "full_claims"])
def test_an_unanswered_summary_is_neither_ahead_of_its_group_nor_behind(name):
    other = f"{SOURCE} That is all."
    completions = ["We collect it.", "We sell it.", "We collect it. We lose it.", "We collect it.", "We lose it."]
    result = scored(name, completions, [SOURCE] * 3 + [other] * 2)
    assert result.by_name[name] == [1, 0, None, 1, None]
    assert result.total == [2, 0, 1, 2, 2]


def test_a_documents_only_summary_takes_the_mean_of_the_batch():
    result = scored("claims", list(ANSWERS), [f"{SOURCE} Part {at}." for at in range(3)])
    assert result.total == [2, 0, 1]


def test_a_failing_judge_is_not_asked_again_row_by_row(chat_server):
    chat_server.answer = lambda request: (401, "wrong key")
    with pytest.raises(ErosError, match=r"^reward claims: checker llm:big: the server failed .*wrong key"):
        scored("claims", ["We collect it."], [SOURCE])
    assert len(chat_server.requests) == 1


@pytest.fixture
def table(tmp_path):
    rows = [{"document": SOURCE, "prediction": text, "faithful": answer != "No"} for text, answer in ANSWERS.items()]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def test_shares_leave_an_unanswered_row_out_and_count_it(eros, table, extractor):
    flags = "--checker", "llm:big", "--extractor", extractor, "--json"
    done = eros("evaluate", table, *flags)
    assert json.loads(done.out)["supported_summaries"] == json.loads(done.out)["supported_claims"] == 50
    assert "1 of 3 rows have an unanswered claim" in done.err
    figures = json.loads(eros("check", table, "--score", *flags).out)
    assert (figures["rows"], figures["true_passed"], figures["unverified"]) == (2, 1, 1)


def test_a_trial_of_rewards_leaves_it_out_of_the_sum(eros, table, extractor, tmp_path):
    code = "from eros_rewards.builtin import MeanClaimScore\ndef judged():\n    return MeanClaimScore('llm:big')"
    (tmp_path / "mine.py").write_text(code)
    command = "rewards", table, "--rewards", f"{tmp_path / 'mine.py'}:judged", "--extractor", extractor
    figures = json.loads(eros(*command, "--json").out)
    assert figures["total"]["prediction"] == figures["rewards"]["judged"]["prediction"] == 0.5
    assert "Worst, at 0.000: [2] We sell it." in eros(*command).out


def test_ppo_does_not_penalize_an_unanswered_summary(chat_server, ppo, tmp_path):
    chat_server.answer = lambda request: "" if len(prompt_of(request)) % 5 == 0 else "Yes"
    ppo(rewards=[{"name": "claims", "args": {"checker": "llm:big"}}], max_steps=2, temperature=3).train()
    samples = map(json.loads, (tmp_path / "ppo/samples.jsonl").read_text().splitlines())
    totals = [sample["reward"] for sample in samples if sample["rewards/claims"] is None]
    assert totals and min(totals) > 0
