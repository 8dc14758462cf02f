"""A run's options are resolved once: alike in a command and a program, on any device, and kept when it resumes."""

import ast
import json
import re
from pathlib import Path

import fake_gpu
import pytest
import tiny
import yaml
from transformers import TrainerCallback, TrainingArguments

from eros import ErosError, PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.data.run_options import run_options
from eros.training import defaults


@pytest.mark.parametrize("stage", ["sft", "ppo"])
def test_a_command_and_a_program_resolve_one_recipe_on_a_cpu_and_a_gpu(eros, trained, stage, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "MIN_WIDTH", 32)
    monkeypatch.setattr("eros.training.config.fastest_dtype", lambda device: None)  # The stand-in has no autocast.
    given = {"model_name_or_path": trained, "train_file": tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(2))}
    given |= {"rewards": "rouge_l"} if stage == "ppo" else {}
    trainer, config = {"sft": (SFTTrainer, SFTConfig), "ppo": (PPOTrainer, PPOConfig)}[stage]

    def recipes(device):
        flags = [part for name, value in given.items() for part in (f"--{name}", value)]
        assert eros(stage, *flags, "--output_dir", tmp_path / f"{device}-command").status == 0
        trainer(args=config(tmp_path / f"{device}-program", **given)).train()
        for folder in tmp_path.glob(f"{device}-*"):
            steps = tiny.read_steps(folder / "metrics.jsonl")[-1]["step"]
            yield run_options(folder) | {"output_dir": None, "rewards": None, "steps": steps}

    found = list(recipes("cpu"))
    monkeypatch.setattr(TrainingArguments, "device", property(lambda args: args._setup_devices and fake_gpu.DEVICE))
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", str(fake_gpu.DEVICE))
    with fake_gpu.FakeGPU() as gpu:
        found += recipes("gpu")
    assert gpu.waits and found == [found[0]] * 4
    wanted = {"freeze_encoder": True, "bf16_if_supported": True, "learning_rate": 1e-4 if stage == "sft" else 2e-5}
    assert wanted.items() <= found[0].items()


@pytest.mark.parametrize(("processes", "per_process", "epochs"), [(1, 8, 2), (4, 2, 2), (3, 3, 2.25), (16, 1, 4)])
def test_more_processes_take_as_many_steps(sft, monkeypatch, processes, per_process, epochs):
    setup = sft(rows=tiny.pairs(4) * 76, max_steps=-1).setup
    monkeypatch.setattr("eros.distributed.world_size", lambda: processes)
    chosen = defaults._schedule(setup, {})
    assert chosen == {"per_device_train_batch_size": per_process, "num_train_epochs": epochs, "warmup_steps": 6}


def test_nothing_assigns_to_a_config_but_the_config_itself():
    assignments = []
    for path in Path(defaults.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_assigned and re.search(r"(^|\.)(args|given)$", ast.unparse(node.value)):
                assignments.append(ast.unparse(node))
    assert assignments == ["self.args.beta"]  # That config is TRL's, which would load a reference of its own.


@pytest.fixture
def stopped(eros, trained, tmp_path):
    """The first checkpoint of a command that had many options."""
    flags = ["--model_name_or_path", trained, "--train_file", tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs())]
    flags += [
        "--validation_file",
        tiny.write_jsonl(tmp_path / "b.jsonl", tiny.unseen(tiny.pairs(2))),
        "--eval_steps",
        2,
    ]
    flags += ["--max_steps", 4, "--temperature", 1.5, "--target_kl", 0.01, "--use_peft", "--lora_r", 2, "--seed", 7]
    flags += ["--rewards", "rouge_l", "--save_steps", 1, "--num_generations", 2, "--max_target_length", 9]
    assert eros("ppo", *flags, "--output_dir", tmp_path / "run").status == 0
    return tmp_path / "run/checkpoint-1"


def test_a_resumed_command_keeps_every_option_and_prints_those_that_changed(eros, stopped, tmp_path):
    resume = ["ppo", "--resume_from_checkpoint", stopped]
    assert eros(*resume, "--output_dir", tmp_path / "same").status == 0
    assert run_options(tmp_path / "same") == run_options(stopped) | {"output_dir": str(tmp_path / "same")}
    assert tiny.distance(tmp_path / "same/checkpoint-4", tmp_path / "run/checkpoint-4") == 0
    result = eros(*resume, "--temperature", 0.7)  # That is the default, and is given all the same.
    assert "but for these changes: temperature from 1.5 to 0.7." in result.err
    assert run_options(tmp_path / "run") == run_options(stopped) | {"temperature": 0.7}


def test_a_program_that_resumes_in_train_keeps_them_too_and_its_callbacks(stopped, trained, tmp_path):
    class Counter(TrainerCallback):
        def on_step_end(self, *event, **kwargs):
            steps.append(1)

    steps = []
    trainer = PPOTrainer(trained, "rouge_l", PPOConfig(tmp_path / "same"), tiny.pairs())
    trainer.add_callback(Counter())
    trainer.args.logging_steps = 2
    assert trainer.train(resume_from_checkpoint=stopped).global_step == 4 and len(steps) == 3
    assert (trainer.args.lora_r, trainer.args.temperature, trainer.args.logging_steps) == (2, 1.5, 2)
    assert tiny.distance(tmp_path / "same/checkpoint-4", tmp_path / "run/checkpoint-4") == 0


def test_new_epochs_outrank_the_steps_that_a_run_had(sft):
    sft(max_steps=1).train()
    trainer = sft(max_steps=None, num_train_epochs=3)
    assert trainer.train(resume_from_checkpoint=True).global_step == 3


@pytest.mark.parametrize(
    ("change", "named"), [({"rows": tiny.pairs(6)}, "training data"), ({"ce_weight": 1.0}, "ce_weight")]
)
def test_a_finished_run_refuses_what_it_would_not_train_with(sft, tmp_path, change, named):
    sft().train()
    before = run_options(tmp_path / "sft")
    with pytest.raises(ErosError, match=f"its run is over, so the new {named} would have no effect"):
        sft(resume_from_checkpoint="auto", **change).train()
    assert run_options(tmp_path / "sft") == before
    assert sft(resume_from_checkpoint="auto").train().global_step == 3


def test_a_resume_without_validation_leaves_no_older_results(sft, tmp_path):
    sft(validation=tiny.pairs(2), max_steps=2, max_target_length=8).train()
    sft(max_steps=4).train(resume_from_checkpoint=True)
    assert (
        not (tmp_path / "sft/eval_results.json").exists()
        and "Validation" not in (tmp_path / "sft/README.md").read_text()
    )
    assert tiny.same_weights(tmp_path / "sft", tmp_path / "sft/checkpoint-4")


def test_an_older_checkpoint_keeps_its_loss_and_is_validated_again(sft, tmp_path):
    options = {"validation": tiny.pairs(2), "eval_steps": 1, "max_target_length": 8}
    first = sft("old", max_steps=1, **options)
    first.compute_metrics = lambda prediction: {"rougeL": 99.0}
    first.train()
    checkpoint = tmp_path / "old/checkpoint-1"
    recorded = run_options(checkpoint)
    del recorded["backbone_weight"]
    (checkpoint / "run_config.yaml").write_text(yaml.safe_dump(recorded))
    (checkpoint / "eros.json").write_text(
        json.dumps(json.loads((checkpoint / "eros.json").read_text()) | {"format_version": 5})
    )
    trainer = sft(max_steps=2, **options)
    trainer.train(checkpoint)
    scores = [row["eval_rougeL"] for row in tiny.read_steps(tmp_path / "sft/metrics.jsonl")]
    assert trainer.args.backbone_weight == 0 and len(scores) == 2 and trainer.state.best_metric == max(scores) < 99


def test_a_checkpoint_cannot_have_a_resumed_run_import_a_strangers_extractor(stopped, trained):
    config = stopped / "run_config.yaml"
    config.write_text(yaml.safe_dump(run_options(stopped) | {"extractor": "theirs.py:tag"}))
    with pytest.raises(ErosError, match="eros runs no code that a model names"):
        PPOTrainer(args=PPOConfig(resume_from_checkpoint=stopped))
