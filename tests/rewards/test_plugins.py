import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

from eros import ErosError
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score

EXAMPLES = Path(__file__).parents[2] / "examples/plugins"
PLUGIN = "def letters(prompts, completions, **kwargs):\n    return [len(text) for text in completions]\n"
INPUTS = {"prompts": ["p", "q"], "completions": ["ab", "abcd"], "completion_ids": [[1], [1] * 9]}


def scores(specs, **inputs):
    return score(load_rewards(specs), INPUTS | inputs, ["data.csv, line 2", "data.csv, line 3"])


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.parametrize(
    "spec", ["mine.py:letters=2", "rewards.py:letters=2", "rewards:letters=2", "my_package.inner:letters=2"]
)
def test_loads_from_a_file_or_a_module(here, spec):
    (here / "my_package").mkdir()
    for name in ("mine.py", "rewards.py", "my_package/inner.py"):
        (here / name).write_text(PLUGIN)
    result = scores([spec])
    assert (result.by_name, result.total) == ({"letters": [2, 4]}, [4, 8])


def test_loads_from_an_entry_point(here, monkeypatch):
    (here / "shipped_reward.py").write_text(PLUGIN)
    (here / "shipped-1.0.dist-info").mkdir()
    (here / "shipped-1.0.dist-info/METADATA").write_text("Name: shipped\nVersion: 1.0\n")
    (here / "shipped-1.0.dist-info/entry_points.txt").write_text("[eros.rewards]\nsize = shipped_reward:letters\n")
    monkeypatch.syspath_prepend(here)
    assert scores(["size=0.5"]).total == [1, 2]
    with pytest.raises(
        ErosError, match=r"'sise' is unknown. Use one of rouge_l, conciseness, entity, src_p, repetition, .*, size"
    ):
        load_rewards(["sise"])


def test_a_factory_from_trl_takes_its_arguments():
    spec = {
        "name": "trl.rewards:get_soft_overlong_punishment",
        "args": {"max_completion_len": 10, "soft_punish_cache": 4},
    }
    assert scores([spec]).total == [0, -0.75]


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor, iter])
def test_takes_any_sequence_of_numbers(kind):
    def reward(completions, **kwargs):
        return (value for value in kind([1.0, 2.0])) if kind is iter else kind([1.0, 2.0])

    assert scores(reward).total == [1, 2]


def test_none_leaves_a_row_out_of_that_reward_alone():
    result = scores([lambda completions: [None, 1.0], lambda completions: [2.0, 2.0]])
    assert result.total == [2, 3]
    assert result.by_name == {"<lambda>": [None, 1], "<lambda>_2": [2, 2]}


def test_a_reward_that_changes_its_inputs_does_not_disturb_the_next():
    def vandal(completions, **kwargs):
        completions.reverse()
        return [0, 0]

    assert scores([vandal, lambda completions: list(map(len, completions))]).total == [2, 4]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda texts: [1 / (4 - len(text)) for text in texts], r"raised ZeroDivisionError.* on data.csv, line 3"),
        (lambda texts: [1.0], r"returned 1 values for 2 summaries, on the batch of data.csv, line 2"),
        (lambda texts: 1.0, r"returned 1.0 for 2 summaries"),
        (lambda texts: [0, float("nan")], r"returned nan for data.csv, line 3"),
        (lambda texts: [float("inf"), 0], r"returned inf for data.csv, line 2"),
        (lambda texts: ["1", 0], r"returned '1' for data.csv, line 2"),
    ],
)
def test_a_failing_reward_is_named_with_its_row(body, message):
    def faulty(completions, **kwargs):
        return body(completions)

    with pytest.raises(ErosError, match=f"reward faulty {message}"):
        scores(faulty)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("none.py:letters", "there is no file"),
        ("mine.py:leters", "has no function 'leters'. It has: letters"),
        ("broken.py:letters", "importing it raised SyntaxError"),
        ("src_p=high", "weight 'high' is not a finite number"),
        ({"name": "entity", "args": {"betta": 1}}, "no argument betta"),
        ({"name": "src_p", "wieght": 1}, "cannot read"),
    ],
)
def test_a_bad_spec_says_what_to_mend(here, spec, message):
    (here / "mine.py").write_text(PLUGIN)
    (here / "broken.py").write_text("def letters(:")
    with pytest.raises(ErosError, match=message):
        load_rewards([spec])


def test_a_missing_column_is_named():
    with pytest.raises(ErosError, match="needs the argument country"):
        scores(lambda completions, country: [0, 0])


def test_the_no_repeats_example():
    spec = f"{EXAMPLES}/no_repeats.py:no_repeats"
    assert scores([spec], completions=["a b c a b c", "a b"]).by_name == {"no_repeats": [0.75, None]}
    assert scores([{"name": spec, "args": {"size": 1}}], completions=["a b c a b c", "a b"]).total == [0.5, 1]


def test_the_entailment_example_takes_the_best_window_for_each_sentence(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(tmp_path)
    shape = {"hidden_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1}
    model = BertForSequenceClassification(BertConfig(vocab_size=5, id2label={0: "neutral", 1: "ENTAILMENT"}, **shape))
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([1.0, 3.0]).log()
    model.save_pretrained(tmp_path)
    [reward] = load_rewards([{"name": f"{EXAMPLES}/entailment.py:Entailment", "args": {"model": str(tmp_path)}}])
    assert reward(INPUTS | {"completions": ["A claim.", " "]}) == pytest.approx([0.75, 0])
    reward.function.entails = lambda premise, claim: float(claim in premise)
    assert reward({"prompts": ["word " * 999 + "It is last."], "completions": ["It is last. It is not."]}) == [0.5]
