import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoModelForSeq2SeqLM, RobertaConfig

from eros import ErosError
from eros.model.loader import load_model
from eros.model.lora import has_adapter, merge_adapter
from eros.model.settings import ModelSettings
from eros_extraction import pretrained


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_adapter_merged_and_reloaded_agree(sft, eros, models, tmp_path, family):
    trainer = sft(model=models[family], use_peft=True, relevance_weight=0.3, max_steps=5)
    start = tiny.log_probs(trainer.model, tiny.pairs())
    head = {name: weights.clone() for name, weights in trainer.model.head.state_dict().items()}
    trainer.train()
    expected = tiny.log_probs(trainer.model, tiny.pairs())
    assert not torch.allclose(start, expected, atol=1e-2)
    assert all(not torch.equal(head[name], w) for name, w in trainer.model.head.state_dict().items() if w.ndim > 1)

    adapted, merged = load_model(tmp_path / "sft"), load_model(tmp_path / "sft")
    merge_adapter(merged)
    assert eros("merge", tmp_path / "sft", tmp_path / "merged").status == 0
    reloaded = load_model(tmp_path / "merged")
    assert [has_adapter(model) for model in (adapted, merged, reloaded)] == [True, False, False]
    for model in (adapted, merged, reloaded):
        assert torch.allclose(tiny.log_probs(model, tiny.pairs()), expected, atol=1e-4)


@pytest.mark.slow
def test_a_lora_model_loads_the_same_in_new_processes_without_its_starting_model(sft, tmp_path):
    trainer = sft(model=tiny.save_model(tmp_path / "start"), use_peft=True, relevance_weight=0.3)
    trainer.train()
    shutil.rmtree(tmp_path / "start")
    code = (
        "import sys, tiny, torch; torch.manual_seed(int(sys.argv[2]));"
        "print(tiny.log_probs(tiny.load_model(sys.argv[1]), tiny.pairs()).tolist())"
    )
    commands = [[sys.executable, "-c", code, tmp_path / "sft", seed] for seed in "12"]
    for process in [subprocess.Popen(c, cwd=Path(tiny.__file__).parent, stdout=subprocess.PIPE) for c in commands]:
        loaded = torch.tensor(json.loads(process.communicate()[0]))
        assert torch.allclose(loaded, tiny.log_probs(trainer.model, tiny.pairs()), atol=1e-5)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["lm_head"], "tied embeddings"),
        (["q_proj", "shared"], "tied embeddings"),
        (["embed_tokens"], "tied embeddings"),
        (["q_proj", "v_prj"], "no 'v_prj'. Choose from fc1, fc2, k_proj"),
    ],
)
@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
def test_lora_on_tied_embeddings_or_a_misspelled_layer_is_refused_at_start(sft, targets, message):
    with pytest.raises(ErosError, match=message):
        sft(use_peft=True, lora_target_modules=targets)


@pytest.mark.parametrize("targets", [["q_proj"], "q_proj"])
def test_lora_on_one_kind_of_layer(sft, targets):
    names = sft(use_peft=True, lora_target_modules=targets).model.backbone.pretrained.targeted_module_names
    assert [name.rpartition(".")[2] for name in names] == ["q_proj"] * 3


def test_a_model_without_a_head_is_a_plain_transformers_model(sft, tmp_path):
    trainer = sft(copy_head="none")
    trainer.train()
    plain = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "sft").state_dict()
    assert all(
        torch.equal(weights, plain[name]) for name, weights in trainer.model.backbone.pretrained.state_dict().items()
    )


@pytest.mark.parametrize("lost", ["eros.json", "copy_head.safetensors", "model.safetensors", "config.json"])
def test_a_folder_that_lacks_a_part_is_an_error(trained, tmp_path, lost):
    shutil.copytree(trained, tmp_path / "model", ignore=shutil.ignore_patterns(lost, "checkpoint-*"))
    with pytest.raises(ErosError, match=r"missing or damaged|no complete model"):
        load_model(tmp_path / "model")


def test_format_1_reads_field_for_field(tmp_path):
    stored = {
        "max_source_length": 99,
        "source_prefix": "a: ",
        "copy_head": "paper",
        "relevance": True,
        "extractor": "hf:b",
    }
    (tmp_path / "eros.json").write_text(json.dumps({"format_version": 1} | stored))
    assert vars(ModelSettings.read(tmp_path)).items() >= stored.items()


def test_a_newer_format_asks_for_an_upgrade(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "model")
    (tmp_path / "model/eros.json").write_text('{"format_version": 99, "something": "new"}')
    with pytest.raises(ErosError, match="format 99 is newer"):
        load_model(tmp_path / "model")


def test_other_models_and_missing_folders_are_refused(tmp_path):
    RobertaConfig().save_pretrained(tmp_path)
    with pytest.raises(ErosError, match="not an encoder-decoder"):
        load_model(tmp_path)
    with pytest.raises(ErosError, match="runs/none: there is no such folder"):
        load_model("runs/none")


@pytest.mark.parametrize("status", [404, 429, 503, None])
def test_only_not_found_means_that_a_hub_model_has_no_settings(monkeypatch, status):
    def download(name, file, revision):
        cause = ConnectionError("down")
        cause.response = SimpleNamespace(status_code=status) if status else None
        raise LocalEntryNotFoundError("not in the cache") from cause

    monkeypatch.setattr(pretrained, "hf_hub_download", download)
    monkeypatch.setattr(pretrained, "is_offline_mode", lambda: False)
    if status == 404:
        assert not pretrained.folder_for("me/model", "eros.json").exists()
    else:
        with pytest.raises(ErosError, match="did not say whether it has eros"):
            load_model("me/model")
