"""No file of a user's, and no secret, leaves `output_dir` or is lost from it."""

import json
import shutil
from functools import partial

import pytest
import tiny

from eros import ErosError, ExtractorConfig, ExtractorTrainer, SFTConfig, SFTTrainer, Summarizer
from eros.model import folder as names
from eros.model.manifest import MANIFEST_FILE
from eros_rewards.plugin import load_rewards

SECRET = "s3cr3t"
USED = [name.replace("[0-9]", "1") for name in (*names.MODEL_NAMES, *names.RUN_FILES)]
USED += [f"{folder}/notes.txt" for folder in ("base", "extractor", "extractor-2", "ctranslate2", "checkpoint-1")]
ONCE_MATCHED = (
    "private/churn.model vocab.csv vocab.json merges.txt tokenizer_corpus.txt tokenizer-tests/notes.csv "
    "special_tokens_map.json added_tokens.json model-a-of-b.safetensors .partial-notes "
    ".replaced-checkpoint-7/notes.txt optimizer.pt trainer_state.json"
).split()


def put(folder, wanted):
    """Adds those of the files that are not there yet, and returns them."""
    added = [folder / name for name in wanted if not (folder / name).exists()]
    for path in added:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"mine": SECRET}))
    return added


def intact(paths):
    return all(json.loads(path.read_text()) == {"mine": SECRET} for path in paths)


def leaks(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.fixture
def uploaded(monkeypatch, tmp_path):
    """The folder that stands for the Hub's repository."""
    monkeypatch.setattr("eros.model.sharing.make_repository", lambda name, *options: name)
    monkeypatch.setattr(
        "eros.model.sharing.HfApi.upload_folder",
        lambda self, folder_path, **options: shutil.copytree(folder_path, tmp_path / "hub", dirs_exist_ok=True),
    )
    return tmp_path / "hub"


@pytest.fixture
def shared(eros, uploaded, tmp_path):
    def share(folder, *flags):
        for command in (["push", folder, "me/model"], ["export", folder, tmp_path / "export"]):
            result = eros(*command, *flags)
            assert result.status == 0, result.err
        return uploaded, tmp_path / "export"

    return share


@pytest.mark.parametrize("use_peft", [False, True])
def test_files_that_are_added_after_a_run_neither_leave_nor_are_lost(sft, shared, eros, tmp_path, use_peft):
    sft(max_steps=1, use_peft=use_peft).train()
    mine = put(tmp_path / "sft", USED + ONCE_MATCHED)
    for copy in shared(tmp_path / "sft"):
        assert not leaks(copy) and Summarizer.from_pretrained(copy)
    if use_peft:
        assert eros("merge", tmp_path / "sft", tmp_path / "merged").status == 0 and not leaks(tmp_path / "merged")
    for options in ({"overwrite_output_dir": True}, {"resume_from_checkpoint": "last"}):
        with pytest.raises(ErosError, match="which is not from a run of eros"):
            sft(max_steps=2, use_peft=use_peft, **options).train()
    assert intact(mine)


@pytest.mark.parametrize("before", [True, False])
def test_a_run_beside_one_file_of_each_name_is_refused_or_leaves_the_file(sft, uploaded, tmp_path, before):
    trainer = sft(max_steps=1, overwrite_output_dir=True, push_to_hub=True, max_target_length=8)
    trainer.train()
    finished = (tmp_path / "sft").rename(tmp_path / "finished")
    for name in USED:
        if not before:
            shutil.copytree(finished, tmp_path / "sft")
            (tmp_path / "sft" / name).unlink(missing_ok=True)  # The user's file takes the place of eros's.
        mine = put(tmp_path / "sft", [name, *ONCE_MATCHED])
        try:
            trainer.train()
        except ErosError as error:
            assert f"holds {name.partition('/')[0]}, which is not from a run" in str(error)
        else:
            assert name.startswith(("base/", "extractor-2/", "ctranslate2/"))
        assert intact(mine) and not leaks(uploaded)
        shutil.rmtree(tmp_path / "sft")


def test_pruning_spares_a_checkpoint_that_holds_a_users_file(sft, tmp_path):
    sft(max_steps=2, save_steps=1).train()
    mine = put(tmp_path / "sft", ["checkpoint-1/notes.txt"])
    sft(max_steps=4, save_steps=1, save_total_limit=1).train(resume_from_checkpoint=True)
    assert intact(mine) and [path.name for path in sorted(tmp_path.glob("sft/check*"))] == [
        "checkpoint-1",
        "checkpoint-4",
    ]


def test_a_folder_without_a_manifest_goes_by_exact_names(sft, shared, tmp_path):
    sft(max_steps=1, use_peft=True).train()
    for manifest in tmp_path.rglob(MANIFEST_FILE):
        manifest.unlink()
    in_the_way = put(tmp_path / "sft", ["samples.jsonl", "eval_results.json", "chat_template.jinja", "base/a.model"])
    mine = put(tmp_path / "sft", ONCE_MATCHED)
    for copy in shared(tmp_path / "sft"):
        assert not leaks(copy) and Summarizer.from_pretrained(copy)
    with pytest.raises(ErosError, match="not from a run"):
        sft(max_steps=2, overwrite_output_dir=True).train()
    assert intact(in_the_way)
    for path in in_the_way:
        path.unlink()
    sft(max_steps=2, overwrite_output_dir=True).train()
    assert intact(mine) and not (tmp_path / "sft/checkpoint-1").exists() and not (tmp_path / "sft/base").exists()


def test_a_manifest_cannot_name_a_file_outside_its_folder(sft, tmp_path):
    sft(max_steps=1).train()
    manifest = json.loads((tmp_path / "sft" / MANIFEST_FILE).read_text())
    (tmp_path / "sft" / MANIFEST_FILE).write_text(json.dumps(manifest | {"model": {"../mine.txt": None}}))
    with pytest.raises(ErosError, match="it is damaged"):
        sft(overwrite_output_dir=True).train()


def test_a_card_that_was_added_to_is_uploaded_and_a_replaced_record_is_not(sft, shared, tmp_path):
    sft(max_steps=1).train()
    with (tmp_path / "sft/README.md").open("a") as card:
        card.write("It is for policies.")
    (tmp_path / "sft/metrics.jsonl").write_text(SECRET)
    hub, _ = shared(tmp_path / "sft")
    assert (hub / "README.md").read_text().endswith("for policies.") and not leaks(hub)


def keyed(completions, api_key, **kwargs):
    return [len(text) / 50 for text in completions]


def test_no_value_of_a_rewards_arguments_leaves(ppo, shared, tmp_path):
    rewards = [{"name": keyed, "args": {"api_key": SECRET}}, partial(keyed, api_key=SECRET)]
    ppo(rewards=rewards, max_steps=1, report_to=["tensorboard"]).train()
    assert {path.name for path in leaks(tmp_path / "ppo")} == {"run_config.yaml"}
    for copy in shared(tmp_path / "ppo"):
        assert not leaks(copy) and "withheld_args:\n  - api_key" in (copy / "run_config.yaml").read_text()
    with pytest.raises(ErosError, match="withheld_args"):
        load_rewards([{"name": keyed, "withheld_args": ["api_key"]}])


@pytest.mark.parametrize("flags", [[], ["--include-terms"]])
def test_a_term_list_leaves_only_when_asked_for(bart, extractor, shared, tmp_path, flags):
    (tmp_path / "patients.txt").write_text(f"{SECRET}\n")
    args = SFTConfig(
        tmp_path / "sft", extractor=f"terms:{tmp_path}/patients.txt+{extractor}", max_steps=1, use_cpu=True
    )
    SFTTrainer(bart, args, tiny.pairs(2)).train()
    for copy in shared(tmp_path / "sft", *flags):
        [found] = Summarizer.from_pretrained(copy).extractor([f"Acme and {SECRET}"])
        assert [entity.text for entity in found] == ["Acme", SECRET][: 1 + len(flags)]
        assert len(leaks(copy)) == len(flags)


@pytest.mark.parametrize("kind", ["spacy", "eepd"])
def test_a_taggers_folder_is_stored_without_the_users_files_in_it(bart, tmp_path, kind):
    if kind == "spacy":
        tiny.save_extractor(tmp_path / "tagger")
    else:
        encoder = tiny.save_encoder(tmp_path / "encoder")
        args = ExtractorConfig(tmp_path / "tagger", model_name_or_path=encoder, max_steps=1, use_cpu=True)
        ExtractorTrainer(args=args, train_dataset=tiny.labeled(4)).train()
    put(tmp_path / "tagger", ["train.jsonl", "private/churn.model"])
    args = SFTConfig(tmp_path / "sft", extractor=f"{kind}:{tmp_path}/tagger", max_steps=1, use_cpu=True)
    SFTTrainer(bart, args, tiny.pairs(2)).train()
    assert not leaks(tmp_path / "sft")
    assert Summarizer.from_pretrained(tmp_path / "sft").extractor.spec == f"{kind}:{tmp_path / 'sft/extractor'}"
