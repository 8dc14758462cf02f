"""A pretrained summarizer through the demo's steps, and the wheel."""

import json
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import tiny
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from eros import Summarizer
from eros_rewards.claims.entailment import BASE_MODEL, SHIPPED, CheckerSettings

ROOT = Path(__file__).parents[1]
PACKAGES = ("eros", "eros_extraction", "eros_rewards")
T5 = "google/flan-t5-small"
POLICIES = tiny.read_jsonl(ROOT / "examples/policies/validation.jsonl")[:2]


@pytest.mark.pretrained(T5)
def test_a_pretrained_model_writes_what_transformers_does_with_no_stock_minimum():
    document = "Acme Labs sells your email address to Cobalt."
    tokenizer = AutoTokenizer.from_pretrained(T5)
    inputs = tokenizer(f"summarize: {document}", return_tensors="pt")
    ids = AutoModelForSeq2SeqLM.from_pretrained(T5).generate(**inputs, max_new_tokens=40)[0]
    summary = Summarizer.from_pretrained(T5)(document, num_beams=1, no_repeat_ngram_size=0)
    assert summary == tokenizer.decode(ids, skip_special_tokens=True) and len(ids) < 29


@pytest.mark.pretrained(T5, BASE_MODEL, CheckerSettings.read(SHIPPED).sentence_encoder)
def test_the_demos_steps_train_and_check(eros, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    rows = tiny.write_jsonl(tmp_path / "rows.jsonl", POLICIES)
    short = ["--train_file", rows, "--validation_file", rows, "--per_device_train_batch_size", 2, "--use_cpu"]
    short += ["--max_target_length", 24, "--save_strategy", "no", "--eval_strategy", "no", "--eval_on_start", "false"]
    stages = {
        "sft": ["--max_steps", 3, "--logging_steps", 1],
        "ppo": ["--max_steps", 1, "--num_generations", 2, "--model_name_or_path", tmp_path / "sft"],
    }
    for stage, flags in stages.items():
        config = f"recipes/configs/demo_{stage}.yaml"
        result = eros(stage, "--config", config, "--output_dir", tmp_path / stage, *short, *flags)
        assert result.status == 0, result.err
    first, _, last = tiny.read_steps(tmp_path / "sft/metrics.jsonl")
    [step] = tiny.read_steps(tmp_path / "ppo/metrics.jsonl")
    assert last["loss"] < first["loss"] and step["val/ratio_first"] == pytest.approx(1, abs=0.02)
    assert 0 < step["rewards/rouge_l"] < 1 and "rewards/supported_facts" in step
    assert json.loads(eros("evaluate", rows, "--model", tmp_path / "ppo", "--json").out)["rougeL"] > 10


def test_the_wheel_holds_all_three_packages_and_runs_beside_a_users_rewards_file(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == set(PACKAGES)
    assert (site / "eros_rewards/claims/shipped/adapter_model.safetensors").is_file()
    recipes = {path.name for path in (ROOT / "recipes").iterdir()} - {"checker_data", "__pycache__"}
    assert {path.name for path in (site / "eros/starter/recipes").iterdir()} == recipes
    (tmp_path / "rewards.py").write_text("raise SystemExit('the user\\'s file was imported')")
    program = f"import {', '.join(PACKAGES)}, eros.cli.main as cli; cli.main(['init', 'new']); cli.main(['sft', '-h'])"
    program += "".join(f"; print({name}.__file__)" for name in PACKAGES)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "capture_output": True, "text": True}
    printed = subprocess.run([sys.executable, "-c", program], check=True, **options).stdout
    assert "--train_file" in printed and printed.count(str(site)) == len(PACKAGES)
    assert (tmp_path / "new/recipes/sft.py").is_file() and "xsum_cpu_sft" in (tmp_path / "new/README.md").read_text()
