import re
from itertools import count

import pytest
import tiny

from eros import DPOConfig, DPOTrainer


def test_it_counts_rows_cuts_and_steps_and_neither_trains_nor_writes(sft, tmp_path, capsys):
    rows = tiny.pairs(6)
    rows[0]["document"] *= 9
    options = {"max_steps": -1, "num_train_epochs": 3, "per_device_train_batch_size": 4, "weight_decay": 0.1}
    trainer = sft(rows=rows, validation=rows[1:3], dry_run=True, max_source_length=100, max_target_length=3, **options)
    before = {name: weights.clone() for name, weights in trainer.model.state_dict().items()}
    assert trainer.train().global_step == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [
        "rows: 6 to train, 2 to validate",
        "cut at max_source_length 100: 1 rows",
        "cut at max_target_length 3: 6 rows",
    ]
    assert lines[3].startswith("steps: 6,") and 0.1 < float(lines[5].split()[1]) < 100
    assert re.fullmatch(r"time: about \d+ minutes, of which \d+ are validation", lines[4])
    assert all(weights.equal(before[name]) for name, weights in trainer.model.state_dict().items())
    assert not list(tmp_path.glob("sft/*"))


@pytest.mark.parametrize("stage", ["ppo", "dpo"])
def test_it_shows_each_reward_on_samples_and_scores_only_a_few(stage, ppo, trained, extractor, tmp_path, capsys):
    scored = []

    def length(completions, id, **kwargs):
        scored.extend(id)
        return [len(text) for text in completions]

    options = {"dry_run": True, "max_steps": -1, "num_train_epochs": 1, "per_device_train_batch_size": 2}
    options["temperature"] = 3.0
    rows, rewards = tiny.pairs(40), [length, "fluency"]
    if stage == "ppo":
        ppo(rewards=rewards, rows=rows, **options).train()
    else:
        args = DPOConfig(output_dir=tmp_path / stage, extractor=extractor, use_cpu=True, **options)
        DPOTrainer(trained, rewards, args, rows).train()
    out = capsys.readouterr().out
    assert "rows: 40 to train" in out and "steps: 20," in out and len(set(scored)) <= 8
    shown = re.findall(r"sample: (.*)\n  reward .+, rewards/length (\d+), rewards/fluency", out)
    assert len(shown) == 4 and any(len(text) == int(value) for text, value in shown)
    assert not list(tmp_path.glob(f"{stage}/*"))


@pytest.mark.parametrize(("most", "minutes"), [(3, 4 * 3 + 8), (8, 4 * 8)])
def test_it_counts_the_sample_at_each_validation_and_all_rows_once(sft, capsys, monkeypatch, most, minutes):
    clock = count(step=8 * 60)  # The one batch of 8 rows seems to take a minute for each row.
    monkeypatch.setattr("eros.training.dry_run.TrialSteps.clock", lambda self: next(clock))
    options = {"max_steps": 6, "eval_steps": 0.3, "eval_on_start": True, "max_target_length": 3}
    sft(validation=tiny.pairs(), max_eval_samples=most, dry_run=True, **options).train()
    out = capsys.readouterr().out
    assert f"of which {minutes} are validation" in out
    assert ("8 to validate at the end, and 3 of those during the run" in out) == (most == 3)
