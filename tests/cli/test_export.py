"""Any model can leave: its export loads without eros, and the code in a card gives eros's text."""

import json
import os
import subprocess
import sys

import pytest
import tiny
from huggingface_hub import metadata_load

from eros import Summarizer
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
