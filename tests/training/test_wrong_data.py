"""A run does not start from a stale model, validate on what it trains on, or judge German by English."""

import json
import multiprocessing

import pytest
import tiny
from fake_gpu import DEVICE
from transformers import TrainerCallback

from eros import DPOConfig, DPOTrainer, ErosError, PPOConfig, PPOTrainer, SFTConfig, SFTTrainer
from eros.data.run_options import run_options
from eros.training import run
from eros.training.config import RunConfig

GERMAN = [
    {
        "document": f"Die Stadt hat am Montag {count} neue Schulen eröffnet. Der Bürgermeister kam zur Feier.",
        "summary": f"Die Gemeinde eröffnete {count} Schulen im Beisein des Oberhauptes.",
    }
    for count in range(2, 6)
]


def test_stage_two_names_its_start_and_warns_of_other_documents(sft, ppo, tmp_path, caplog):
    caplog.set_level("INFO", "eros")
    args = sft(max_steps=1).args
    file = tiny.write_jsonl(tmp_path / "old.jsonl", tiny.pairs(4))
    options = {"extractor": args.extractor, "max_steps": 1, "use_cpu": True}
    SFTTrainer(args.model_name_or_path, SFTConfig(tmp_path / "sft", train_file=file, **options)).train()
    ppo(model=tmp_path / "sft", rows=tiny.pairs()[3:])
    assert f"Starting from {tmp_path / 'sft'}, which was trained on {file}" in caplog.text
    assert "shares no document" not in caplog.text
    ppo(model=tmp_path / "sft/checkpoint-1", rows=tiny.pairs()[4:])
    assert f"shares no document with {file}" in caplog.text


def test_stage_two_refuses_a_stage_one_whose_extension_was_interrupted(sft, ppo, tmp_path):
    class Crash(TrainerCallback):
        def on_step_end(self, *event, **kwargs):
            raise MemoryError

    sft(max_steps=1).train()
    with pytest.raises(MemoryError):
        sft(max_steps=3, callbacks=[Crash()]).train(resume_from_checkpoint=True)
    with pytest.raises(ErosError, match="its run is unfinished"):
        ppo(model=tmp_path / "sft")
    sft(max_steps=3).train(resume_from_checkpoint=True)
    assert ppo(model=tmp_path / "sft", max_steps=1).train().global_step == 1


def test_validation_leaves_out_the_documents_of_this_stage_and_the_one_before(bart, extractor, tmp_path, caplog):
    rows = tiny.pairs()
    validation = [row | {"id": "other", "document": f" {row['document'].upper()}"} for row in rows]
    options = {"extractor": extractor, "max_steps": 1, "max_target_length": 8, "use_cpu": True}
    SFTTrainer(bart, SFTConfig(tmp_path / "sft", **options), rows[:3], validation).train()
    assert "3 of 8 validation documents are also trained on" in caplog.text
    assert json.loads((tmp_path / "sft/eval_results.json").read_text())["saved"]["eval_rows"] == 5
    trainer = PPOTrainer(tmp_path / "sft", "src_p", PPOConfig(tmp_path / "ppo", **options), rows[2:6], validation)
    assert [row.example.summary for row in trainer.eval_dataset] == [row["summary"] for row in rows[6:]]


def test_with_no_validation_document_left_there_is_no_verdict_and_no_score(bart, extractor, tmp_path, caplog):
    options = {"extractor": extractor, "max_steps": 1, "eval_strategy": "epoch", "use_cpu": True}
    SFTTrainer(bart, SFTConfig(tmp_path, **options), tiny.pairs(), tiny.pairs(2)).train()
    assert "no verdict" in caplog.text and not (tmp_path / "eval_results.json").exists()
    assert "Validation" not in (tmp_path / "README.md").read_text()


def test_the_defaults_leave_out_what_needs_english(bart, tmp_path, caplog):
    trainer = SFTTrainer(bart, SFTConfig(tmp_path / "sft", max_steps=1, use_cpu=True), GERMAN)
    trainer.train()
    assert "leave out what needs English: repair_references, unlikelihood_weight" in caplog.text
    assert not any(row.target.repairs or row.target.masked for row in trainer.train_dataset)
    PPOTrainer(tmp_path / "sft", None, PPOConfig(tmp_path / "ppo", max_steps=1, use_cpu=True), GERMAN).train()
    rewards = [spec.partition("=")[0] for spec in run_options(tmp_path / "ppo")["rewards"]]
    assert rewards == ["rouge_l", "conciseness", "fluency"]


@pytest.mark.parametrize(
    ("stage", "config", "defaults"),
    [
        (PPOTrainer, PPOConfig, ["rouge_l", "conciseness=0.5", "fluency"]),
        (DPOTrainer, DPOConfig, ["coverage=2", "fluency=3"]),
    ],
)
def test_the_word_default_stands_for_the_defaults_that_suit_the_stage_and_the_table(
    stage, config, defaults, bart, tmp_path
):
    args = config(tmp_path, rewards=["default", "density=0.5"], use_cpu=True)
    assert stage(bart, args=args, train_dataset=GERMAN).args.rewards == [*defaults, "density=0.5"]


def test_a_german_row_among_english_ones_is_not_repaired(sft):
    invented = {"document": "we share your email with partners every day.", "summary": "We share email with Zeta."}
    rows = sft(rows=[GERMAN[0], invented, *tiny.pairs()]).train_dataset
    assert rows[1].target.repairs and not rows[0].target.repairs


@pytest.mark.parametrize("stage", ["sft", "ppo"])
def test_a_long_run_is_saved_by_the_clock_and_keeps_only_the_latest_such_save(request, stage, tmp_path, monkeypatch):
    class Watch(TrainerCallback):
        def on_step_begin(self, *event, **kwargs):
            seen.append(sorted(int(path.name[11:]) for path in tmp_path.glob("run/checkpoint-*")))
            clock[0] += 6 * 60

    seen, clock = [], [0]
    monkeypatch.setattr(run, "monotonic", lambda: clock[0])
    trainer = request.getfixturevalue(stage)("run", max_steps=8, save_steps=5)
    trainer.add_callback(Watch())
    trainer.train()
    assert seen == [[], [], [2], [2], [2, 4], [4, 5], [5], [5, 7]]
    assert sorted(path.name for path in tmp_path.glob("run/checkpoint-*")) == ["checkpoint-5", "checkpoint-8"]


@pytest.mark.parametrize(("method", "starts_workers"), [("fork", True), ("spawn", False), ("forkserver", False)])
def test_workers_start_unasked_only_where_they_do_not_run_the_script_again(ppo, monkeypatch, method, starts_workers):
    trainer = ppo(rows=tiny.pairs(4) * 129)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: method)
    monkeypatch.setattr("eros.training.setup.cpu_count", lambda: 8)
    monkeypatch.setattr(RunConfig, "device", DEVICE)
    assert (trainer.get_train_dataloader().num_workers > 0) == starts_workers
