"""Kills, signals, full disks and changed data."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from transformers import TrainerCallback

from eros import ErosError


@pytest.fixture(params=["sft", "ppo"])
def stage(request):
    return request.getfixturevalue(request.param)


def folders_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir() and path.name != "extractor")


def at_step(trainer, step, event, action):
    def hook(self, args, state, control, **kwargs):
        if state.global_step == step:
            action()

    trainer.add_callback(type("Hook", (TrainerCallback,), {event: hook}))
    return trainer


@pytest.mark.parametrize("name", ["sft", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ppo", "eepd"))])
def test_twenty_kills_change_nothing(name, trained, extractor, tmp_path):
    dropout, encoder = tiny.save_model(tmp_path / "start", dropout=0.1), tiny.save_encoder(tmp_path / "encoder")
    folders = {"trained": trained, "extractor": extractor, "dropout": dropout, "encoder": str(encoder)}
    command = [sys.executable, Path(__file__).with_name("killing.py"), name, json.dumps(folders), tmp_path]
    environment = os.environ | {"PYTHONPATH": str(Path(tiny.__file__).parent), "TOKENIZERS_PARALLELISM": "false"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    first, *kills, last = json.loads(done.stdout)
    # On a machine whose load varies, the run can be over before the last kills.
    assert (first, last) == (0, 0) and set(kills) <= {-9, 0} and kills.count(-9) >= 10, done.stderr
    unbroken, killed = tmp_path / "unbroken", tmp_path / "killed"
    assert tiny.distance(unbroken, killed) == tiny.distance(unbroken / "checkpoint-36", killed / "checkpoint-36") == 0
    assert folders_in(killed) == folders_in(unbroken)
    for log in unbroken.glob("*.jsonl"):
        assert tiny.read_jsonl(log) == tiny.read_jsonl(killed / log.name)


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
@pytest.mark.parametrize(
    ("event", "step"), [("on_step_begin", 1), ("on_step_end", 2)], ids=["in a step", "in validation"]
)
def test_a_signal_saves_and_exits(stage, tmp_path, number, ending, event, step, request):
    before = signal.signal(number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(number, before))
    options = {"max_steps": 5, "validation": tiny.pairs(2), "eval_steps": 2}
    stage("unbroken", **options).train()
    with pytest.raises(ending):
        at_step(stage("stopped", **options), step, event, lambda: os.kill(os.getpid(), number)).train()
    assert [name for name in folders_in(tmp_path / "stopped") if name != "checkpoint-0"] == [f"checkpoint-{step}"]
    assert signal.getsignal(number) is signal.default_int_handler
    stage("stopped", **options).train(resume_from_checkpoint=True)
    assert tiny.distance(tmp_path / "unbroken", tmp_path / "stopped") == 0
    assert tiny.read_steps(tmp_path / "stopped/metrics.jsonl") == tiny.read_steps(tmp_path / "unbroken/metrics.jsonl")


def test_a_full_disk_leaves_the_last_checkpoint(stage, tmp_path, monkeypatch):
    def full(part, path):
        Path(path).write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"max_steps": 4, "save_steps": 1, "save_total_limit": 1}
    stage("unbroken", **options).train()
    with monkeypatch.context() as patch, pytest.raises(ErosError, match=r"checkpoint-3 .*No space left.*are intact"):
        at_step(stage("run", **options), 3, "on_step_end", lambda: patch.setattr(torch, "save", full)).train()
    assert folders_in(tmp_path / "run") == ["checkpoint-2"]
    stage("run", **options).train(resume_from_checkpoint=True)
    assert tiny.distance(tmp_path / "unbroken", tmp_path / "run") == 0


@pytest.mark.parametrize(("value", "kept"), [(float("nan"), [1]), (1e38, [1, 2])])
def test_a_run_that_diverges_keeps_its_last_good_checkpoint(stage, tmp_path, value, kept):
    trainer = stage("run", max_steps=4, save_steps=1, save_total_limit=1)
    layer = trainer.model.backbone.pretrained.get_decoder().layers[0].fc1
    with pytest.raises(ErosError, match="Lower learning_rate"):
        at_step(trainer, 2, "on_step_end", lambda: layer.weight.data.fill_(value)).train()
    assert folders_in(tmp_path / "run") == [f"checkpoint-{step}" for step in kept]


def test_a_checkpoint_that_was_being_replaced_is_not_lost(stage, tmp_path):
    stage("run").train()
    (tmp_path / "run/checkpoint-3").rename(tmp_path / "run/.replaced-checkpoint-3")
    stage("run", max_steps=4).train(resume_from_checkpoint=True)
    assert folders_in(tmp_path / "run") == ["checkpoint-3", "checkpoint-4"]


class Trap:
    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["optimizer.pt", "scheduler.pt"])
def test_a_checkpoint_runs_no_code(stage, tmp_path, name):
    stage("run").train()
    (trap := Trap()).path = str(tmp_path / "ran")
    torch.save(trap, tmp_path / "run/checkpoint-3" / name)
    with pytest.raises(ErosError, match=f"{name}: it is damaged.*more than tensors"):
        stage("run", max_steps=5).train(resume_from_checkpoint=True)
    assert not (tmp_path / "ran").exists()


def test_other_data_or_batches_go_on_with_a_warning(stage, tmp_path, caplog):
    stage("run", max_steps=2, per_device_train_batch_size=2, validation=tiny.pairs(2)).train()
    options = {"rows": tiny.pairs(10), "validation": tiny.pairs(3), "max_steps": -1, "num_train_epochs": 1}
    stage("run", per_device_train_batch_size=3, **options).train(resume_from_checkpoint=True)
    assert "the training data has changed" in caplog.text and "per_device_train_batch_size from 2 to 3" in caplog.text
    assert "best checkpoint is chosen from here on" in caplog.text
    rows = tiny.read_steps(tmp_path / "run/metrics.jsonl")
    third = 7 / 10 if "objective/kl" in rows[0] else 3 / 4  # PPO goes on by rows, and `Trainer` by steps.
    assert [row["epoch"] for row in rows] == [0.25, 0.5, third, 1.0]


def test_a_run_that_is_over_stays_over(stage, tmp_path):
    options = {"validation": tiny.pairs(2), "eval_steps": 1, "save_steps": 1, "learning_rate": 0.0, "max_steps": 9}
    assert stage("run", early_stopping_patience=2, **options).train().global_step == 3
    assert stage("run", early_stopping_patience=2, **options).train(resume_from_checkpoint=True).global_step == 3


def test_auto_starts_anew_but_never_over_a_finished_run(stage, tmp_path):
    assert stage("run", resume_from_checkpoint="auto", save_strategy="no").train().global_step == 3
    with pytest.raises(ErosError, match=r"has no trainer_state\.json"):
        stage("run", resume_from_checkpoint="auto").train()


def test_lora_checkpoints_share_their_base(stage, tmp_path):
    stage("run", use_peft=True, save_steps=1).train()
    assert (tmp_path / "run/base/model.safetensors").stat().st_nlink == 4
