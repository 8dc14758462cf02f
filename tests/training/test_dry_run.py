import re
from itertools import count

import pytest
import tiny

from eros import DPOConfig, DPOTrainer
from eros_extraction.batching import typical_by_length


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
    assert "rows: 40 to train" in out and "steps: 20," in out and len(set(scored)) <= 12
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


def test_typical_rows_have_the_mean_length_of_a_skewed_table():
    lengths = [1.05 ** (at * 37 % 100) for at in range(100)]
    typical = typical_by_length(lengths, 10)
    assert sum(lengths[at] for at in typical) / 10 == pytest.approx(sum(lengths) / 100, rel=0.03)
    assert typical_by_length([5, 3], 8) == [1, 0]


@pytest.fixture
def long_rows_first(tmp_path):
    """Returns rows, of which the first quarter is long, and a checker that fails penguins and notes its claims."""
    rows = [row | {"summary": f"penguins dive{' swim' * 20 * (at < 8)}."} for at, row in enumerate(tiny.pairs(32))]
    rows[:20] = [row | {"summary": row["summary"].replace("penguins", "seals")} for row in rows[:20]]
    (tmp_path / "noting.py").write_text(
        "def check(passages, claims):\n"
        f"    print(*claims, sep='\\n', file=open({str(tmp_path / 'claims.txt')!r}, 'a'))\n"
        "    return [0.0 if 'penguins' in claim else 1.0 for claim in claims]\n"
    )
    options = {"repair_references": False, "check_references": True, "max_target_length": 200, "eval_strategy": "no"}
    return {"rows": rows, "checker": f"{tmp_path / 'noting.py'}:check", "dry_run": True, **options}


def test_it_checks_and_trains_on_typical_rows(sft, long_rows_first, tmp_path):
    trainer = sft(per_device_train_batch_size=4, **long_rows_first)
    checked = (tmp_path / "claims.txt").read_text().splitlines()
    assert len(checked) == 8 and sum("swim" in claim for claim in checked) == 2
    batches = []
    step = trainer.training_step

    def noting(model, inputs, count):
        batches.append(inputs["rows"].items)
        return step(model, inputs, count)

    trainer.training_step = noting
    trainer.train()
    assert [["swim" in row.example.summary for row in rows] for rows in batches] == [[False, False, False, True]] * 2


def test_a_real_run_after_a_dry_one_checks_all_references(sft, long_rows_first):
    trainer = sft(**long_rows_first)
    trainer.train()
    assert len(trainer.train_dataset) == 32
    trainer.args.dry_run = False
    trainer.train()
    assert len(trainer.train_dataset) == 20
