"""What only a new process can show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import joblib
import tiny

ROOT = Path(__file__).parents[2]
PLUGIN = "def letters(prompts, completions, **kwargs):\n    return [len(text) for text in completions]\n"


def run(program, *arguments, cwd=None):
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "ACCELERATE_"))}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    result = run("python", "-X", "importtime", "-m", "eros", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "summarize" in result.stdout
    assert "eros.cli.parser" in imported
    assert not imported & {"torch", "transformers", "spacy", "numpy"}


def test_both_stages_run_with_a_plugin_called_rewards_py(bart, extractor, tmp_path):
    (tmp_path / "rewards.py").write_text(PLUGIN)
    common = ["--train_file", tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs()), "--max_steps", 2]
    first = run("eros", "sft", *common, "--model_name_or_path", bart, "--extractor", extractor, cwd=tmp_path)
    assert (first.returncode, first.stdout) == (0, ""), first.stderr
    launchers = {
        "command": ["eros", "ppo"],
        "recipe": ["accelerate", "launch", "--num_processes=1", ROOT / "recipes/ppo.py"],
    }
    results = {}
    for name, launcher in launchers.items():
        options = ["--rewards", "src_p=0.5", "rewards.py:letters=2", "--output_dir", name, "--use_cpu"]
        results[name] = run(*launcher, *common, *options, cwd=tmp_path)
        assert results[name].returncode == 0, results[name].stderr
        row = tiny.read_steps(tmp_path / name / "metrics.jsonl")[0]
        assert row["rewards/letters"] > 0
    # Left alone, `accelerate launch` gives the recipe one thread.
    threads = int(re.search(r"on (\d+) CPU threads", results["recipe"].stderr)[1])
    assert threads >= min(2, joblib.cpu_count())


def test_a_users_own_rewards_and_extraction_modules_shadow_nothing(tmp_path):
    code = "import eros, extraction, rewards; print(rewards.A, extraction.A, eros.load_reward('rouge_l').__name__)"
    for name in ("rewards", "extraction"):
        (tmp_path / f"{name}.py").write_text("A = 1")
    assert run("python", "-c", code, cwd=tmp_path).stdout == "1 1 rouge_l\n"
