import json
from dataclasses import replace
from pathlib import Path

import pytest
import tiny

from eros import DPOConfig, ErosError, PPOConfig, SFTConfig, Summarizer
from eros.training.launch import parse_config
from eros_rewards.plugin import load_rewards

CONFIGS = sorted((Path(__file__).parents[2] / "recipes/configs").glob("*.yaml"))


@pytest.fixture
def parse(tmp_path):
    def run(yaml, *flags, kind=PPOConfig, encoding="utf-8"):
        (tmp_path / "c.yaml").write_text(yaml, encoding=encoding)
        return parse_config(kind, [f"--config={tmp_path / 'c.yaml'}", *flags])

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_outrank_the_file(parse, encoding):
    yaml = "learning_rate: 1e-4\nkl_coef: 0.3\nfreeze_encoder: true\nrewards: [rouge_l]\n"
    args = parse(yaml, "--kl-coef", "0.5", "--rewards", "src_p=0.5", "entity", "--use_peft", encoding=encoding)
    assert (args.learning_rate, args.kl_coef, args.freeze_encoder, args.use_peft) == (1e-4, 0.5, True, True)
    assert args.rewards == ["src_p=0.5", "entity"]


@pytest.mark.parametrize(
    ("flags", "value"), [([], None), (["--hub_private_repo"], True), (["--hub_private_repo", "no"], False)]
)
def test_a_switch_that_is_unset_by_default_needs_no_value(parse, flags, value):
    assert parse("seed: 1", *flags, "--use_cpu").hub_private_repo is value


def test_a_reward_in_yaml_takes_a_weight_and_arguments(parse):
    args = parse("rewards:\n- src_p\n- {name: conciseness, weight: 0.5, args: {target_words: 4}}\n")
    _, short = load_rewards(args.rewards)
    assert (short.weight, short({"completions": ["one two"]})) == (0.5, [0.5])


@pytest.mark.parametrize(
    ("yaml", "flags", "message"),
    [
        ("seed: 1\nkl_cof: 1", [], r"c.yaml, line 2: kl_cof is not an option. Did you mean kl_coef\?"),
        ("seed: 1", ["--learnig_rate", "1"], r"Did you mean --learning_rate\?"),
        ("ce_weight: 1", [], "ce_weight is not an option"),
        ("seed: 1\nseed: 2", [], "line 2: seed is set twice"),
        ("seed: 1\n  x: [", [], "line 2: broken YAML"),
        ("", [], "holds no options"),
        ("max_steps: 1.5", [], "max_steps is 1.5. Set it to a whole number"),
        ("max_steps: 0", [], "max_steps is 0. Set it to 1 or more"),
        ("temperature:", [], "line 1: temperature has no value"),
        ("freeze_encoder: 2", [], "Set it to true or false"),
        ("seed: 1", ["--temperature", "0"], "temperature is 0.0"),
        ("seed: 1", ["--gamma", "nan"], "gamma is nan"),
        ("advantage_estimator: dpo", [], "one of gae, rloo, grpo"),
        ("advantage_estimator: rloo", ["--num_generations", "1"], "Set num_generations to 2 or more"),
        ("eval_strategy: often", [], "often"),
    ],
)
def test_a_bad_option_is_named(parse, yaml, flags, message):
    with pytest.raises(ErosError, match=message):
        parse(yaml, *flags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copy_head": "mixed"}, "one of mixture, paper, none"),
        ({"ce_weight": 1.5}, "from 0 to 1"),
        ({"label_smoothing_factor": 0.1}, "label_smoothing_factor has no effect"),
    ],
)
def test_a_bad_option_in_python_is_named(options, message):
    with pytest.raises(ErosError, match=message):
        SFTConfig(**options)


def test_a_config_can_be_copied_with_changes():
    assert replace(SFTConfig(max_steps=5), ce_weight=1.0).max_steps == 5


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, (5e-5, 5e-4)),
        ({"use_peft": True}, (5e-4, 1e-3)),
        ({"learning_rate": 0.01}, (0.01, 0.01)),
        ({"learning_rate": 0}, (0, 0)),
    ],
)
def test_default_learning_rates(sft, options, rates):
    args = sft(**{"learning_rate": None} | options).args
    assert (args.learning_rate, args.head_learning_rate) == pytest.approx(rates)


@pytest.mark.parametrize(
    "path", [path for path in CONFIGS if path.stem[-4:] in ("_ppo", "_dpo")], ids=lambda path: path.stem
)
def test_each_second_stages_config_starts_from_its_sft_configs_model(path, monkeypatch):
    monkeypatch.chdir(path.parents[2])
    monkeypatch.setattr("eros_rewards.claims.entailment.load_claim_scorer", lambda *_, quick: tiny.by_words)
    name, _, stage = path.stem.rpartition("_")
    first = parse_config(SFTConfig, ["--config", str(path.with_stem(f"{name}_sft")), "--use_cpu"])
    second = parse_config({"ppo": PPOConfig, "dpo": DPOConfig}[stage], ["--config", str(path), "--use_cpu"])
    assert second.model_name_or_path == first.output_dir != second.output_dir
    assert load_rewards(second.rewards)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_file": "other.csv"}, "train_dataset and train_file both give the train data"),
        ({"eval_strategy": "steps"}, "eval_strategy needs validation data"),
        ({"validation": [{"document": "a", "summary": "b"}], "metric_for_best_model": "rouge"}, "one of loss, rouge1"),
        ({"report_to": "nowhere"}, r"report_to cannot be used \(nowhere is not supported"),
    ],
)
def test_options_that_do_not_fit_the_run_are_refused_at_start(sft, options, message):
    with pytest.raises(ErosError, match=message):
        sft(**options)


def test_decoding_options_are_saved_with_the_model(sft, trained, tmp_path):
    options = {"generation_num_beams": 2, "generation_length_penalty": 1.5, "generation_min_length": 15}
    sft(model=trained, max_steps=1, learning_rate=0, max_target_length=20, **options).train()
    saved, row = json.loads((tmp_path / "sft/generation_config.json").read_text()), tiny.pairs()[0]
    assert (saved["num_beams"], saved["length_penalty"], saved["min_new_tokens"]) == (2, 1.5, 15)
    assert len(Summarizer.from_pretrained(tmp_path / "sft")(row["document"])) > len(row["summary"])
