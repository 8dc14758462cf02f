"""Any model can leave: its export loads without eros, and the code in a card gives eros's text."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import metadata_load
from peft import AutoPeftModelForCausalLM, AutoPeftModelForSeq2SeqLM
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from eros import Summarizer
from eros.generation.ctranslate import CTranslate2Search
from eros.model.loader import load_model

DOCUMENTS = [row["document"] for row in tiny.pairs(3)]
RUN_CARDS = """
import json, pathlib, re, sys

found = []
for folder in sys.argv[2:]:
    code = re.search("```python\\n(.*?)\\n```", pathlib.Path(folder, "README.md").read_text(), re.DOTALL)[1]
    summaries = []
    for document in json.loads(sys.argv[1]):
        exec(code.replace("FOLDER_OR_NAME", folder), names := {"document": document})
        summaries.append(names["summary"])
    found.append([summaries, "eros" in sys.modules])
print(json.dumps(found))
"""


@pytest.mark.slow
def test_the_code_in_each_card_gives_our_text(eros, sft, models, trained, trained_chat, tmp_path):
    task = {"summarization": {"prefix": "say it: "}}
    t5 = tiny.save_model(tmp_path / "t5", "t5", task_specific_params=task)
    blocking = {"max_steps": 8, "max_target_length": 20, "generation_no_repeat_ngram_size": 2}
    blocking["generation_word_repetition_penalty"] = 3.0
    sft("cut", t5, copy_head="none", max_source_length=14, generation_num_beams=2, **blocking).train()
    sft("paper", models["pegasus"], copy_head="paper", **blocking).train()
    sft("lora", trained, use_peft=True, learning_rate=1e-4, max_steps=1).train()
    sft("chat", trained_chat, prompt='say "{document}" now', use_peft=True, **blocking).train()
    exported = {"head": trained, **{name: tmp_path / name for name in ("cut", "paper", "lora", "chat")}}
    for name, folder in exported.items():
        assert eros("export", folder, tmp_path / "out" / name).status == 0
        assert metadata_load(tmp_path / "out" / name / "README.md")["library_name"] == "transformers"
    assert "lacks eros's rules against repetition" in (tmp_path / "cut/README.md").read_text()
    plain = [trained_chat, *(tmp_path / "out" / name for name in exported)]
    folders = list(map(str, [*plain, trained, tmp_path / "lora"]))
    command = [sys.executable, "-c", RUN_CARDS, json.dumps(DOCUMENTS), *folders]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for at, (summaries, imported_eros) in enumerate(json.loads(done.stdout)):
        assert summaries == Summarizer.from_pretrained(folders[at])(DOCUMENTS) and all(summaries), folders[at]
        assert imported_eros == (at >= len(plain))


def test_an_export_says_that_the_head_is_left_behind_and_still_summarizes(eros, trained, tmp_path):
    result = eros("export", trained, tmp_path / "out")
    assert "copy head was left behind" in result.err and "left behind" in (tmp_path / "out/README.md").read_text()
    assert load_model(tmp_path / "out").head is None
    for backend in ("transformers", "ctranslate2"):
        found = Summarizer.from_pretrained(tmp_path / "out", backend=backend)(DOCUMENTS)
        assert found == [row["summary"] for row in tiny.pairs(3)]


def test_a_picker_stays_for_eros_and_the_export_says_that_transformers_lacks_it(eros, sft, tmp_path):
    sft(pick_ratio=1.5, max_steps=1).train()
    assert "Only eros picks the sentences" in eros("export", tmp_path / "sft", tmp_path / "out").err
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == "bart"
    assert load_model(tmp_path / "out").settings.picker is not None


def test_without_ctranslate2_the_rest_is_exported(eros, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    result = eros("export", trained, tmp_path / "out")
    assert result.status == 0 and "pip install ctranslate2" in result.err
    assert (tmp_path / "out/model.safetensors").exists() and not (tmp_path / "out/ctranslate2").exists()


def test_an_export_that_is_stopped_can_be_run_again(eros, trained, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("eros.cli.export.convert", interrupt)
        assert eros("export", trained, tmp_path / "out").status == 130
    assert list(tmp_path.iterdir()) == []
    assert eros("export", trained, tmp_path / "out").status == 0


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_every_file_is_written_with_the_umask(eros, ppo, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        ppo(use_peft=True, max_steps=1, save_steps=1).train()
        eros("export", tmp_path / "ppo", tmp_path / "out")
    finally:
        os.umask(before)
    modes = {path: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert sum(path.suffix == ".safetensors" for path in modes) == 9
    assert [path for path, found in modes.items() if found != (0o777 & ~umask if path.is_dir() else mode)] == []


def logits(model):
    ids = torch.tensor([[0, 7, 9, 11, 2]])
    with torch.no_grad():
        return model(input_ids=ids, **{"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}).logits


def card_summary(folder):
    code = re.search("```python\n(.*?)\n```", (folder / "README.md").read_text(), re.DOTALL)[1]
    exec(code.replace("FOLDER_OR_NAME", str(folder)), names := {"document": DOCUMENTS[0]})
    return names["summary"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"use_dora": True}, None),
        ({"lora_r": 4, "use_rslora": True}, {"freeze_encoder": True}),
        ({"use_dora": True}, {"use_dora": True, "lora_target_modules": ["fc1"]}),
    ],
    ids=str,
)
def test_one_adapter_over_the_pretrained_model_is_the_ordinary_export(eros, sft, ppo, bart, tmp_path, first, second):
    sft("one", use_peft=True, max_target_length=9, **first).train()
    run = tmp_path / "one"
    if second:
        ppo("two", str(run), use_peft=True, max_steps=2, learning_rate=1e-2, **second).train()
        shutil.rmtree(run)
        run = tmp_path / "two"
    assert eros("export", run, tmp_path / "plain").status == 0
    assert eros("export", run, tmp_path / "adapter", "--adapter").status == 0
    assert [path.name for path in (tmp_path / "adapter").rglob("*tensors")] == ["adapter_model.safetensors"]
    expected = logits(AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "plain"))
    found = logits(AutoPeftModelForSeq2SeqLM.from_pretrained(tmp_path / "adapter"))
    assert torch.allclose(found[..., :-1], expected, atol=1e-4)  # peft adds an embedding for the tokenizer's <mask>.
    assert not torch.allclose(logits(AutoModelForSeq2SeqLM.from_pretrained(bart)), expected, atol=1e-2)
    texts = [card_summary(tmp_path / name) for name in ("plain", "adapter")]
    assert texts == [Summarizer.from_pretrained(tmp_path / "adapter")(DOCUMENTS[0])] * 2


def test_a_chat_model_that_was_saved_merged_is_still_exported_as_an_adapter(eros, sft, chat, tmp_path):
    sft(model=chat, use_peft=True, dtype="bfloat16").train()
    assert eros("export", tmp_path / "sft", tmp_path / "out", "--adapter").status == 0
    found = logits(AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out"))
    trained, start = (logits(AutoModelForCausalLM.from_pretrained(folder)) for folder in (tmp_path / "sft", chat))
    assert (found - trained).norm() < 0.1 * (start - trained).norm()


def test_no_adapter_is_exported_after_full_training_or_over_a_model_that_has_changed(eros, sft, trained, tmp_path):
    sft("after_full", trained, use_peft=True, max_steps=1).train()
    sft("lora", tiny.save_model(tmp_path / "start", "bart"), use_peft=True, max_steps=1).train()
    shutil.copy(Path(trained, "model.safetensors"), tmp_path / "start")
    problems = {trained: "LoRA alone", tmp_path / "after_full": "LoRA alone", tmp_path / "lora": "has changed"}
    for folder, problem in problems.items():
        result = eros("export", folder, tmp_path / "out", "--adapter")
        assert result.status == 1 and problem in result.err and not (tmp_path / "out").exists()


def test_an_export_warns_once_of_what_ctranslate2_lacks(eros, sft, trained, tmp_path):
    sft(model=trained, validation=tiny.pairs(2), max_steps=1, generation_word_repetition_penalty=3).train()
    result = eros("export", tmp_path / "sft", tmp_path / "out")
    assert "On 2 validation rows" in result.err and result.err.count("has no word_repetition_penalty") == 1


def test_an_export_says_what_ctranslate2_costs(eros, sft, trained, tmp_path, monkeypatch):
    assert "not scored on validation rows (the model has none)" in eros("export", trained, tmp_path / "unmeasured").err
    sft(model=trained, validation=tiny.pairs(2), max_steps=1, learning_rate=1e-6).train()
    monkeypatch.setattr(CTranslate2Search, "__call__", lambda self, sources, *_: [[2]] * len(sources))
    result = eros("export", tmp_path / "sft", tmp_path / "worse")
    assert "On 2 validation rows, ROUGE-L is 100.0 in transformers and 0.0 in CTranslate2." in result.err
