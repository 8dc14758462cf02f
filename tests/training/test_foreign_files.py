"""eros replaces or deletes only what it wrote."""

import shutil

import pytest
import tiny
from transformers import TrainerCallback

from eros import CheckerConfig, CheckerTrainer, DPOConfig, DPOTrainer, ErosError, ExtractorConfig, ExtractorTrainer

BYSTANDERS = [
    "notes.txt",
    "base/notes.txt",
    "extractor-2/notes.txt",
    "checkpoint-10.tar.gz",
    "checkpoint-1-backup/eros.json",
    "old-checkpoint-1/eros.json",
    "model-old.safetensors",
    "model.safetensors.bak",
]
IN_THE_WAY = ["README.md", "tokenizer.json", "config.json", "extractor/notes.txt", "run_config.yaml"]


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")


def intact(folder, names):
    return [(folder / name).read_text() for name in names] == [f"my {name}" for name in names]


@pytest.mark.parametrize("stage", ["sft", "ppo", "dpo", "checker", "extractor"])
def test_training_overwriting_and_pruning_leave_other_files(stage, sft, ppo, trained, extractor, tmp_path):
    put(out := tmp_path / stage, BYSTANDERS)
    options = {"max_steps": 2, "save_steps": 1, "save_total_limit": 1, "overwrite_output_dir": True, "use_cpu": True}
    if stage in ("sft", "ppo"):
        trainer = {"sft": sft, "ppo": ppo}[stage](**options)
    elif stage == "dpo":
        rows = [row | {"chosen": row["summary"], "rejected": "No."} for row in tiny.pairs(2)]
        trainer = DPOTrainer(trained, "fluency", DPOConfig(output_dir=out, **options), rows)
    elif stage == "checker":
        args = CheckerConfig(out, model_name_or_path=tiny.save_nli(tmp_path / "nli"), extractor=extractor, **options)
        trainer = CheckerTrainer(args=args, train_dataset=tiny.judged(4))
    else:
        args = ExtractorConfig(out, model_name_or_path=tiny.save_encoder(tmp_path / "encoder"), **options)
        trainer = ExtractorTrainer(args=args, train_dataset=tiny.labeled(4))
    trainer.train(), trainer.train()
    assert intact(out, BYSTANDERS) and (out / "checkpoint-2").exists() and not (out / "checkpoint-1").exists()


def test_a_file_in_the_way_is_refused_before_training_and_when_saving(sft, tmp_path):
    trainer = sft(overwrite_output_dir=True, use_peft=True)
    for number, name in enumerate([*IN_THE_WAY, "base/notes.txt", "metrics.jsonl", "checkpoint-3/trainer_state.json"]):
        put(folder := tmp_path / str(number), [name])
        trainer.args.output_dir = str(folder)
        for call in [trainer.train, trainer.save_model][: 1 if name.startswith(("metrics", "check")) else 2]:
            with pytest.raises(ErosError, match=f"holds {name.partition('/')[0]}, which is not from a run"):
                call()
        assert intact(folder, [name]) and len(list(folder.iterdir())) == 1


def test_a_readme_of_ones_own_in_a_finished_run_is_not_overwritten(sft, tmp_path):
    sft(max_steps=1).train()
    put(tmp_path / "sft", ["README.md"])
    with pytest.raises(ErosError, match="holds README"):
        sft(overwrite_output_dir=True).train()
    assert intact(tmp_path / "sft", ["README.md"]) and (tmp_path / "sft/eros.json").exists()


def test_last_is_neither_a_backup_nor_a_later_checkpoint_of_an_earlier_try(sft, tmp_path):
    sft(max_steps=4, save_steps=1).train()
    shutil.copytree(tmp_path / "sft/checkpoint-1", tmp_path / "sft/checkpoint-1-backup")
    sft(max_steps=2).train(tmp_path / "sft/checkpoint-1")
    (trainer := sft(max_steps=3)).train("last")
    assert trainer.run.resumed.name == "checkpoint-2" and (tmp_path / "sft/checkpoint-4").exists()


def test_a_second_run_in_the_same_folder_is_refused(sft):
    second, refusals = sft(overwrite_output_dir=True), []

    class Intruder(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            with pytest.raises(ErosError, match="another run is using") as refusal:
                second.train()
            refusals.append(refusal)

    sft(max_steps=2, callbacks=[Intruder()]).train()
    assert len(refusals) == 2 and second.train().global_step == 3


def test_no_command_writes_over_its_input_even_through_a_link(eros, trained, tmp_path):
    table = tiny.write_jsonl(tmp_path / "a.jsonl", [row | {"prediction": row["summary"]} for row in tiny.pairs(2)])
    before = (tmp_path / "a.jsonl").read_bytes()
    (page := tmp_path / "link.html").symlink_to(table)
    (hard := tmp_path / "hard.jsonl").hardlink_to(table)
    for command in (
        ["evaluate", table, "--per-row", hard],
        ["evaluate", table, "--html", page],
        ["summarize", table, "--model", trained, "--html", page],
        ["check", table, "--html", page],
        ["compare", trained, trained, "--data", table, "--html", page],
        ["data", "filter", table, hard],
    ):
        result = eros(*command)
        assert result.status and "is the file being read" in result.err, command
    assert (tmp_path / "a.jsonl").read_bytes() == before
