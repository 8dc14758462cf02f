"""Check an untrained model's claims on the bundled policies, train both stages, and check again: `make demo`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

ROOT = Path(__file__).resolve().parents[1]
TEST = "examples/policies/test.jsonl"
RUNS = Path("runs/demo")
MODELS = {"Untrained": "google/flan-t5-small", "After SFT": f"{RUNS}/sft", "After PPO": f"{RUNS}/ppo"}
SCORES = ("rouge1", "rouge2", "rougeL", "src_p", "sum_p", "sum_r", "entities_per_summary", "words_per_summary")

console = Console()


def run(program: str, *arguments: str) -> str:
    """Show a command as a user would type it, run it, and return what it printed."""
    console.print(Text(f"\n$ {shlex.join([program, *arguments])}", "bold"), soft_wrap=True)
    command = [str(Path(sys.executable).with_name(program)), *arguments]
    finished = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def evaluate(model: str) -> tuple[dict[str, float | None], list[dict[str, Any]]]:
    rows = RUNS / f"{Path(model).name}.test.jsonl"
    decoding = ["--num-beams", "1", "--max-target-length", "64", "--batch-size", "20"]
    scores = json.loads(run("eros", "evaluate", TEST, "--model", model, *decoding, "--per-row", str(rows), "--json"))
    return scores, read(rows)


def read(path: str | Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (ROOT / path).read_text(encoding="utf-8").splitlines()]


def check(policies: list[dict[str, Any]], written: list[dict[str, Any]], name: str) -> Path:
    """Show the worst summaries claim by claim, and return the page that has all the summaries."""
    page = RUNS / f"{name}.html"
    table = RUNS / f"{name}.predictions.jsonl"
    rows = [policy | {"prediction": row["prediction"]} for policy, row in zip(policies, written, strict=True)]
    (ROOT / table).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    worst = run("eros", "check", str(table), "--html", str(page)).split("\n\n")[:2]
    console.print(Text("\nThe two that the checker trusts least:\n\n" + "\n\n".join(worst)))
    return page


def main() -> None:
    (ROOT / RUNS).mkdir(parents=True, exist_ok=True)
    policies = read(TEST)
    results = {"Untrained": evaluate(MODELS["Untrained"])}
    check(policies, results["Untrained"][1], "untrained")
    for stage in ("sft", "ppo"):
        recipe = [f"recipes/{stage}.py", "--config", f"recipes/configs/demo_{stage}.yaml", "--overwrite_output_dir"]
        run("accelerate", "launch", "--config_file", "accelerate_configs/cpu.yaml", *recipe)
    results |= {name: evaluate(model) for name, model in MODELS.items() if name not in results}

    table = Table("", *results, title=f"{len(policies)} unseen, model-written policies")
    for score in SCORES:
        values = [scores[score] for scores, _ in results.values()]
        table.add_row(score, *(Text("-" if value is None else f"{value:.1f}", justify="right") for value in values))
    # These references follow one pattern, so a summary that equals its reference is true, whatever a checker says.
    same = (
        sum(p["summary"] == row["prediction"] for p, row in zip(policies, rows, strict=True))
        for _, rows in results.values()
    )
    table.add_row("equal to the reference", *(Text(str(count), justify="right") for count in same))
    console.print("", table)
    for at, policy in enumerate(policies[:2]):
        example = Table(show_header=False, title=policy["id"], show_lines=True)
        texts = {"Policy": policy["document"], "Reference": policy["summary"]}
        for name, text in (texts | {name: rows[at]["prediction"] for name, (_, rows) in results.items()}).items():
            example.add_row(name, Text(text))
        console.print("", example)
    # Every name can be right and the sentence false, so the demo ends on what the summaries say.
    page = check(policies, results["After PPO"][1], "report")
    console.print(Text(f"\nOpen {(ROOT / page).as_uri()} to see each claim beside its evidence."), soft_wrap=True)


if __name__ == "__main__":
    main()
