"""What both stages do around their steps: output folders, best checkpoints and resuming."""

import json

import pytest
import tiny
import torch
from safetensors.torch import load_file

from eros import ErosError, Summarizer
from eros.training.launch import parse_config


@pytest.fixture(params=["sft", "ppo"])
def stage(request):
    return request.getfixturevalue(request.param)


def checkpoints(folder):
    return sorted(int(path.name.partition("-")[2]) for path in folder.glob("checkpoint-*"))


def scripted(trainer, values):
    """Make successive validations give these values of rougeL."""
    values = iter(values)
    trainer.compute_metrics = lambda prediction: {"rougeL": next(values)}
    return trainer


BY_ROUGE = {"validation": tiny.pairs(2), "eval_steps": 2, "metric_for_best_model": "rougeL", "eval_on_start": False}


def test_ends_with_the_best_checkpoint_and_stops_early(stage, tmp_path):
    scripted(stage("run", max_steps=20, early_stopping_patience=2, **BY_ROUGE), [10, 30, 20, 30]).train()
    folder = tmp_path / "run"
    assert [row["step"] for row in tiny.read_steps(folder / "metrics.jsonl")] == list(range(1, 9))
    assert checkpoints(folder) == [2, 4]
    assert tiny.same_weights(folder, folder / "checkpoint-4")
    results = json.loads((folder / "eval_results.json").read_text())
    assert (results["step"], results["saved"]["eval_rougeL"]) == (4, 30)


def test_can_end_with_the_last_step_instead(stage, tmp_path):
    scripted(stage("run", max_steps=4, load_best_model_at_end=False, **BY_ROUGE), [30, 10]).train()
    assert tiny.same_weights(tmp_path / "run", tmp_path / "run/checkpoint-4")
    assert not tiny.same_weights(tmp_path / "run", tmp_path / "run/checkpoint-2")


def test_checkpoints_are_pruned_only_on_request_and_never_the_best(stage, tmp_path):
    stage("all", max_steps=4, save_steps=1).train()
    scripted(stage("few", max_steps=6, save_steps=1, save_total_limit=2, **BY_ROUGE), [30, 10, 20]).train()
    assert checkpoints(tmp_path / "all") == [1, 2, 3, 4]
    assert checkpoints(tmp_path / "few") == [2, 6]


def test_validates_by_epoch(stage, tmp_path):
    options = {"max_steps": -1, "num_train_epochs": 2, "per_device_train_batch_size": 4, "logging_steps": 100}
    stage("run", validation=tiny.pairs(2), eval_strategy="epoch", **options).train()
    rows = tiny.read_steps(tmp_path / "run/metrics.jsonl")
    assert [(row["step"], "eval_rows" in row, "grad_norm" in row) for row in rows] == [
        (1, False, True),
        (2, True, True),
        (4, True, True),
    ]


def test_a_finished_run_can_be_extended(stage, tmp_path):
    stage("unbroken", max_steps=6, lr_scheduler_type="constant").train()
    stage("extended", max_steps=3, lr_scheduler_type="constant").train()
    stage(
        "extended", max_steps=6, lr_scheduler_type="constant", resume_from_checkpoint=tmp_path / "extended/checkpoint-3"
    ).train()
    assert tiny.same_weights(tmp_path / "unbroken", tmp_path / "extended")


def test_an_extended_run_takes_up_its_longer_schedule_at_once(stage, tmp_path):
    options = {"learning_rate": 0.004, "logging_steps": 1}
    stage("run", max_steps=2, **options).train()
    stage("run", max_steps=4, **options).train(resume_from_checkpoint=True)
    rates = [row["learning_rate"] for row in tiny.read_steps(tmp_path / "run/metrics.jsonl")]
    assert rates == pytest.approx([0.004, 0.002, 0.002, 0.001])


@pytest.mark.parametrize("use_peft", [False, True])
def test_ppo_reloads_its_value_head_and_will_not_resume_without_it(ppo, tmp_path, use_peft):
    first = ppo(use_peft=use_peft, temperature=1.5)
    first.train()
    assert load_file(tmp_path / "ppo/value_head.safetensors")["weight"].abs().max() > 0
    second = ppo(use_peft=use_peft, temperature=1.5)
    second.train(resume_from_checkpoint=True)
    sources, targets = tiny.batches(first.model, tiny.pairs())
    assert torch.equal(*(trainer.policy(sources, targets.actions)[1] for trainer in (first, second)))
    (tmp_path / "ppo/checkpoint-3/value_head.safetensors").unlink()
    with pytest.raises(ErosError, match="checkpoint-3: its value head"):
        ppo(use_peft=use_peft).train(resume_from_checkpoint=True)


def test_ppo_will_not_resume_against_another_reference(ppo, sft, tmp_path):
    ppo().train()
    sft().train()
    with pytest.raises(ErosError, match="began from another model"):
        ppo(model=tmp_path / "sft", max_steps=5).train(resume_from_checkpoint=True)


def test_a_run_is_replaced_only_on_request(stage, tmp_path):
    stage("run", max_steps=3, use_peft=True).train()
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(ErosError, match=r"already holds.*--overwrite_output_dir"):
        stage("run", max_steps=2).train()
    assert checkpoints(tmp_path / "run") == [3]
    stage("run", max_steps=2, overwrite_output_dir=True).train()
    assert checkpoints(tmp_path / "run") == [2]
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert tiny.same_weights(tmp_path / "run", tmp_path / "run/checkpoint-2")


def test_a_users_own_files_are_not_replaced_even_on_request(stage, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/README.md").write_text("mine")
    with pytest.raises(ErosError, match=r"README.md, which is not from a run"):
        stage("project", overwrite_output_dir=True).train()
    assert (tmp_path / "project/README.md").read_text() == "mine"


@pytest.mark.parametrize("start", ["run", "run/checkpoint-3"])
def test_a_run_never_replaces_the_model_that_it_starts_from(stage, tmp_path, start):
    stage("run").train()
    with pytest.raises(ErosError, match="holds model_name_or_path"):
        stage("run", model=tmp_path / start, overwrite_output_dir=True)


def test_a_moved_folder_still_loads_and_its_config_reads_back(stage, tmp_path):
    trainer = stage("run", use_peft=True, max_source_length=99)
    trainer.train()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert Summarizer.from_pretrained(moved).extractor.spec == f"spacy:{moved / 'extractor'}"
    again = parse_config(type(trainer.args), ["--config", str(moved / "run_config.yaml")])
    assert (again.max_source_length, again.use_peft, again.learning_rate) == (99, True, trainer.args.learning_rate)
    assert "Summarizer.from_pretrained" in (moved / "README.md").read_text()


def test_a_reward_that_fails_mid_run_loses_no_step(ppo, tmp_path):
    def reward(completions, trainer_state, **kwargs):
        return [len(text) / (trainer_state.global_step not in failing) for text in completions]

    failing = []
    ppo("unbroken", rewards=reward, max_steps=4).train()
    failing = [2]
    with pytest.raises(ErosError, match="reward reward raised ZeroDivisionError"):
        ppo("mended", rewards=reward, max_steps=4).train()
    assert checkpoints(tmp_path / "mended") == [2]
    failing = []
    ppo("mended", rewards=reward, max_steps=4).train(resume_from_checkpoint=True)
    assert tiny.same_weights(tmp_path / "unbroken", tmp_path / "mended")
