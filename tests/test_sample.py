"""The bundled policies."""

import runpy
from pathlib import Path

import tiny

FOLDER = Path(__file__).parents[1] / "examples/policies"
SPLITS = ("train", "validation", "test")


def test_the_files_are_what_their_generator_writes(tmp_path):
    runpy.run_path(str(FOLDER / "generate.py"))["write"](tmp_path)
    for split in SPLITS:
        assert tiny.read_jsonl(tmp_path / f"{split}.jsonl") == tiny.read_jsonl(FOLDER / f"{split}.jsonl")


def test_each_company_is_in_one_policy():
    rows = [row for split in SPLITS for row in tiny.read_jsonl(FOLDER / f"{split}.jsonl")]
    for row in rows:
        company = row["summary"].split()[0]
        assert [other["id"] for other in rows if company in other["document"]] == [row["id"]]
