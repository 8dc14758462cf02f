"""What a run chooses for itself: a frozen encoder, its learning rate, its epochs and the warm-up."""

import pytest
import tiny

from eros.data.run_options import run_options
from eros.generation.options import word_repetition_penalty
from eros.model.loader import load_model
from eros.training import defaults


@pytest.fixture
def chosen(eros, bart, extractor, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "MIN_WIDTH", 32)
    common = ["--model_name_or_path", bart, "--extractor", extractor, "--max_steps", 2, "--save_steps", 1, "--use_cpu"]
    common += ["--train_file", tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(2)), "--max_target_length", 12]

    def train(name, *flags, stage="sft"):
        result = eros(stage, *common, "--output_dir", tmp_path / name, *flags)
        assert result.status == 0, result.err
        options = run_options(tmp_path / name)
        return options["freeze_encoder"], options["learning_rate"]

    return train


def test_a_command_freezes_a_wide_encoder_and_a_later_run_keeps_what_it_began_with(chosen, tmp_path, monkeypatch):
    assert chosen("frozen") == (True, 1e-4)
    assert chosen("ppo", "--rewards", "rouge_l", stage="ppo") == (True, 2e-5)
    assert chosen("lora", "--use_peft") == (False, 5e-4)
    assert chosen("whole", "--freeze_encoder", "false") == (False, 5e-5)
    assert chosen("resumed", "--resume_from_checkpoint", tmp_path / "whole/checkpoint-1") == (False, 5e-5)
    monkeypatch.setattr(defaults, "MIN_WIDTH", 33)
    assert chosen("narrow") == (False, 5e-5)
    assert chosen("again", "--config", tmp_path / "frozen/run_config.yaml") == (True, 1e-4)


@pytest.mark.parametrize(("given", "warmup"), [(None, 2), (0, 0)])
def test_a_twelfth_of_stage_one_warms_up_unless_that_is_given(sft, given, warmup):
    options = {"max_steps": -1, "num_train_epochs": 2, "per_device_train_batch_size": 2, "warmup_steps": given}
    assert sft(rows=tiny.pairs(23), **options).args.get_warmup_steps(24) == warmup


@pytest.mark.parametrize(
    ("rows", "options", "epochs", "warmup"),
    [(296, {}, 2, 6), (100, {}, 6, 6), (8, {}, 12, 1), (8, {"num_train_epochs": 2}, 2, 0), (8, {"max_steps": 3}, 2, 0)],
)
def test_stage_one_goes_through_a_small_table_more_often(sft, rows, options, epochs, warmup):
    args = sft(rows=tiny.pairs(4) * (rows // 4), **{"max_steps": -1, "per_device_train_batch_size": 8} | options).args
    assert (args.num_train_epochs, args.warmup_steps) == (epochs, warmup)


@pytest.mark.parametrize(("rows", "given", "steps"), [(8, None, 4), (8, 1, 2), (168, None, 84), (200, None, 50)])
def test_stage_two_goes_through_a_small_table_twice(ppo, rows, given, steps):
    options = {"max_steps": -1, "per_device_train_batch_size": 4, "num_train_epochs": given}
    assert ppo(rows=tiny.pairs(4) * (rows // 4), **options).state.max_steps == steps


@pytest.mark.parametrize("stage", ["sft", "ppo"])
def test_a_resumed_run_keeps_its_epochs_on_a_small_table(request, tmp_path, caplog, stage):
    caplog.set_level("INFO", "eros")
    trainer = request.getfixturevalue(stage)
    options = {"rows": tiny.pairs(2), "max_steps": -1, "save_steps": 1, "per_device_train_batch_size": 2}
    trainer(num_train_epochs=3, **options).train()
    assert trainer("resumed", **options).train(tmp_path / stage / "checkpoint-1").global_step == 3
    assert "The defaults for" not in caplog.text
    steps = trainer("anew", **options).train().global_step
    assert f"num_train_epochs {steps}.0" in caplog.text


@pytest.mark.parametrize("saved", [(None, 0), (1.6, 3)])
def test_a_model_is_saved_with_decoding_penalties_only_if_they_are_given(sft, ppo, tmp_path, saved):
    options = {"max_steps": 2, "save_steps": 1, "generation_num_beams": 2}
    given = {"generation_encoder_repetition_penalty": saved[0], "generation_word_repetition_penalty": saved[1] or None}
    sft(**given, **options).train()
    sft("resumed", **options).train(tmp_path / "sft/checkpoint-1")
    ppo(model=tmp_path / "sft", max_steps=1).train()
    for name in ("sft", "resumed", "ppo"):
        generation = load_model(tmp_path / name).generation_config
        assert (generation.encoder_repetition_penalty, word_repetition_penalty(generation)) == saved
        assert generation.eos_token_id in (generation.begin_suppress_tokens or ()) or saved != (1.6, 3)


@pytest.mark.parametrize(
    ("family", "given", "used"), [("t5", None, [2e-4, 2e-4]), ("t5", 2e-6, [2e-6, 2e-5]), ("bart", None, [2e-5, 1e-4])]
)
def test_ppo_gives_a_t5_a_higher_learning_rate(ppo, models, family, given, used):
    trainer = ppo(model=models[family], learning_rate=given, max_steps=1)
    trainer.train()
    groups = trainer.optimizer.param_groups
    assert [groups[0]["initial_lr"], groups[-1]["initial_lr"]] == pytest.approx(used)
