"""Every option that is given takes effect, or is refused."""

import json

import pytest
import tiny
from torch.utils.data import Subset

from eros import DPOConfig, DPOTrainer, ErosError, SFTConfig
from eros.data.run_options import run_options


@pytest.mark.parametrize("stage", ["sft", "ppo"])
@pytest.mark.parametrize(("given", "used"), [(0.0004, 0.0004), (None, 0.002)])
def test_a_resumed_run_takes_a_new_learning_rate_and_otherwise_keeps_its_own(request, stage, given, used, tmp_path):
    build, options = request.getfixturevalue(stage), {"lr_scheduler_type": "constant"}
    build("run", max_steps=1, learning_rate=0.002, weight_decay=0.25, **options).train()
    trainer = build("run", max_steps=3, learning_rate=given, adam_beta1=0.5, **options)
    trainer.train(resume_from_checkpoint=True)
    logged = [row["learning_rate"] for row in tiny.read_steps(tmp_path / "run/metrics.jsonl")]
    assert logged == pytest.approx([0.002, used, used]) and run_options(tmp_path / "run")["learning_rate"] == used
    groups = trainer.optimizer.param_groups
    assert {group["betas"][0] for group in groups} == {0.5} and max(group["weight_decay"] for group in groups) == 0.25


@pytest.mark.parametrize(("given", "last_rate"), [(None, 0.002), ("linear", 0.001)])
def test_a_resumed_ppo_run_keeps_its_schedule_unless_given_another(ppo, tmp_path, given, last_rate):
    ppo(max_steps=1, learning_rate=0.002, lr_scheduler_type="constant_with_warmup").train()
    ppo(max_steps=2, learning_rate=None, lr_scheduler_type=given).train(resume_from_checkpoint=True)
    assert tiny.read_steps(tmp_path / "ppo/metrics.jsonl")[-1]["learning_rate"] == pytest.approx(last_rate)


def test_a_lora_option_needs_use_peft():
    with pytest.raises(ErosError, match="lora_r has no effect without use_peft"):
        SFTConfig(lora_r=4, use_cpu=True)


def test_given_pairs_that_differ_late_are_not_cut_to_be_equal(trained, tmp_path):
    ends = {"chosen": "it is true.", "rejected": "it is sold."}
    rows = [row | {name: f"{row['summary']} " * 5 + end for name, end in ends.items()} for row in tiny.pairs()]
    options = {"output_dir": tmp_path, "max_steps": 1, "use_cpu": True}
    with pytest.raises(ErosError, match=r"row 1 .* differ only after the 12 tokens"):
        DPOTrainer(trained, "fluency", DPOConfig(max_target_length=12, **options), rows).train()
    trainer = DPOTrainer(trained, "fluency", DPOConfig(**options), rows)
    trainer.train()
    assert len(trainer.train_dataset) == 8


def test_later_commands_find_the_columns_that_a_run_was_given(eros, sft, ppo, tmp_path):
    rows = [{"clause": row["document"], "gist": row["summary"]} for row in tiny.pairs()]
    sft(rows=rows, document_column="clause", summary_column="gist", max_target_length=8).train()
    trainer = ppo(model=tmp_path / "sft", rows=rows, max_steps=1, max_train_samples=3)
    trainer.train()
    assert [row.example.summary for row in trainer.train_dataset] == [row["gist"] for row in rows[:3]]
    for table in (rows, tiny.pairs()):
        result = eros("evaluate", tiny.write_jsonl(tmp_path / "a.jsonl", table), "--model", tmp_path / "ppo", "--json")
        assert "rougeL" in json.loads(result.out)


def test_a_resumed_run_that_names_no_rewards_or_kl_coef_keeps_its_own(ppo, tmp_path):
    options = {"per_device_train_batch_size": 4, "save_steps": 1}
    ppo(rewards=["src_p=2"], kl_coef=0.3, **options).train()
    ppo("resumed", rewards=None, **options).train(tmp_path / "ppo/checkpoint-1")
    rows = tiny.read_steps(tmp_path / "resumed/metrics.jsonl")
    assert [[name for name in row if name.startswith("rewards/")] for row in rows] == [["rewards/src_p"]] * 3
    assert run_options(tmp_path / "resumed")["rewards"] == ["src_p=2"] and rows[-1]["objective/kl_coef"] == 0.3

    config = tmp_path / "ppo/checkpoint-1/run_config.yaml"
    config.write_text(config.read_text().replace("src_p=2", "theirs.py:code"))
    with pytest.raises(ErosError, match=r"theirs\.py:code\. Give that run's rewards again"):
        ppo("refused", rewards=None, **options).train(config.parent)


@pytest.mark.parametrize("rewards", ["src_p=2", {"src_p": 2}, {"name": "src_p", "weight": 2}])
def test_rewards_that_are_no_list_are_resumed_and_compared_too(eros, ppo, tmp_path, rewards):
    options = {"per_device_train_batch_size": 4, "save_steps": 1, "max_steps": 2}
    ppo(rewards=rewards, **options).train()
    ppo("resumed", rewards=None, resume_from_checkpoint=tmp_path / "ppo/checkpoint-1", **options).train()
    assert tiny.same_weights(tmp_path / "ppo", tmp_path / "resumed")
    data = tiny.write_jsonl(tmp_path / "rows.jsonl", tiny.pairs())
    assert "rewards/src_p" in eros("compare", tmp_path / "ppo", tmp_path / "resumed", "--data", data, "--json").out


def test_a_resumed_trainer_trains_on_the_rows_that_were_put_in_its_place(sft, tmp_path):
    def narrowed(name):
        trainer = sft(name, max_steps=4, save_steps=2, per_device_train_batch_size=2)
        trainer.train_dataset = Subset(trainer.train_dataset, range(4))
        return trainer

    narrowed("whole").train()
    narrowed("resumed").train(tmp_path / "whole/checkpoint-2")
    assert tiny.same_weights(tmp_path / "whole", tmp_path / "resumed")
