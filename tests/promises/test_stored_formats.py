"""What an earlier release stored opens whole: it gives the same output, and its run goes on the same way."""

import json
import runpy
from pathlib import Path

import pytest
from folders import rebuild

from eros.evaluation import ratings
from eros.extraction.eepd import storage
from eros.model import settings
from eros.rewards.checks import entailment
from eros.training import checkpoints
from eros.training.dpo import pairs
from eros.training.ppo import checkpoints as ppo

FIXTURES = sorted(Path(__file__).with_name("stored").glob("*.json"))
observe = runpy.run_path(str(Path(__file__).with_name("formats.py")))["observe"]
KEY = '{"format_version": 1, "systems": ["a"], "items": {"item-0a1b-1": {"system": "a", "row": 0, "id": "r0"}}}'


@pytest.mark.parametrize(
    ("path", "name"),
    [(path, name) for path in FIXTURES for name in json.loads(path.read_text())["observed"]],
    ids=lambda value: Path(value).stem,
)
def test_a_stored_checkpoint_works_as_it_did(path, name, tmp_path):
    stored = json.loads(path.read_text())
    for folder in {file.partition("/")[0] for file in stored if "/" in file}:
        files = {file.partition("/")[2]: content for file, content in stored.items() if file.startswith(f"{folder}/")}
        rebuild(files | {"tokenizer.json": stored["tokenizer.json"]}, tmp_path / folder)
    then, now = stored["observed"][name], observe(name, tmp_path)
    assert now["output"] == then["output"] != []
    assert now["logged"] == pytest.approx(then["logged"], rel=1e-4)


def test_a_stored_rating_key_still_reads(tmp_path):
    (tmp_path / "key.json").write_text(KEY)
    (tmp_path / "a.csv").write_text("item,informativeness,conciseness,fluency,entity_coverage\nitem-0a1b-1,1,2,3,4")
    assert list(ratings.read_ratings([tmp_path / "a.csv"], tmp_path / "key.json")["a"][0].values()) == [1, 2, 3, 4]


def test_each_format_version_has_a_fixture():
    stored = [
        (file.rpartition("/")[2], text) for path in FIXTURES for file, text in json.loads(path.read_text()).items()
    ]
    formats = {
        "eros.json": settings,
        "eepd.json": storage,
        "ppo_state.json": ppo,
        "dpo_pairs.json": pairs,
        "run_state.json": checkpoints,
        "checker.json": entailment,
        "key": ratings,
    }
    for name, module in formats.items():
        versions = {json.loads(text)["format_version"] for file, text in [*stored, ("key", KEY)] if file == name}
        assert versions == set(range(1, module.FORMAT_VERSION + 1)), name
