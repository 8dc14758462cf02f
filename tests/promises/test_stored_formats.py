"""What an earlier release stored opens whole: it gives the same output, and its run goes on the same way.

A mixture head from before `eros.json` 6 is the exception. It chooses among actions as it did, but its decoder now reads
a copy's tokens, which changes what follows a copy. `spelled_copies.json` has what those give under that decoding.
"""

import json
import runpy
from pathlib import Path

import pytest
import tiny
import torch
from folders import rebuild

from eros import ErosError
from eros.evaluation import ratings
from eros.model import lineage, manifest, settings
from eros.model.loader import load_model
from eros.training import checkpoints, records
from eros.training.dpo import pairs
from eros.training.ppo import policy as ppo
from eros_extraction.eepd import storage
from eros_rewards.claims import entailment

FIXTURES = sorted(Path(__file__).with_name("stored").glob("*.json"))
RESPELLED = json.loads(Path(__file__).with_name("spelled_copies.json").read_text())
RELEASED_FIRST_STEP = [-5.7128, -6.0524, -2.4258, -3.4922]
"""The log-probabilities that the release gave the last two tokens and the two copies."""
formats = runpy.run_path(str(Path(__file__).with_name("formats.py")))
observe = formats["observe"]
KEY = '{"format_version": 1, "systems": ["a"], "items": {"item-0a1b-1": {"system": "a", "row": 0, "id": "r0"}}}'
KEY_WITH_TEXTS = """{"format_version": 2, "systems": ["a"], "documents": {"0": "A text."},
"items": {"item-0a1b-1": {"system": "a", "row": 0, "id": "r0", "prediction": "Short."}}}"""
TRAINING_DATA = '{"format_version": 1, "source": "a.csv", "documents": "0a761769aac47a85"}'
MANIFEST = '{"format_version": 1, "records": {"training_data.json": "73-a5a054ef"}, "unfinished": true}'


def restored(path, root):
    stored = json.loads(path.read_text())
    for folder in {file.partition("/")[0] for file in stored if "/" in file}:
        files = {file.partition("/")[2]: content for file, content in stored.items() if file.startswith(f"{folder}/")}
        rebuild(files | {"tokenizer.json": stored["tokenizer.json"]}, root / folder)
    return stored


@pytest.mark.parametrize(
    ("path", "name"),
    [(path, name) for path in FIXTURES for name in json.loads(path.read_text())["observed"]],
    ids=lambda value: Path(value).stem,
)
def test_a_stored_checkpoint_works_as_it_did(path, name, tmp_path):
    then, now = restored(path, tmp_path)["observed"][name], observe(name, tmp_path)
    if respelled := RESPELLED.get(f"{path.stem}/{name}"):
        assert now["logged"][:2] == then["logged"][:2] and now["logged"][-5:] == pytest.approx(then["logged"][-5:])
        # `with_picker` was fitted with another sentence splitter. The two agree up to "We sell no data!".
        same = slice(2, 16 if path.stem == "with_picker" else None)
        assert now["output"][same] == then["output"][same]
        model = load_model(tmp_path / name)
        memory = model.encode(tiny.batches(model, tiny.pairs(1))[0])
        first_step = model.step(torch.tensor([model.opening]), memory, None)[0]
        assert first_step[0, -4:].tolist() == pytest.approx(RELEASED_FIRST_STEP, abs=1e-4)
        assert [row["prediction"] for row in now["output"][:2]] == respelled["predictions"]
        assert now["logged"] == pytest.approx(respelled["logged"], rel=1e-4)
    elif name.startswith("chat"):  # TRL's trainer takes the remaining rows in another order.
        assert now["output"] == then["output"] != []
        assert now["logged"][:2] == then["logged"][:2] and now["logged"][-5:] == pytest.approx(then["logged"][-5:])
        moments = torch.load(tmp_path / f"{name}-run/checkpoint-5/optimizer.pt")["state"].values()
        assert {int(state["step"]) for state in moments} == {5}
    else:
        assert now["output"] == then["output"] != []
        assert now["logged"] == pytest.approx(then["logged"], rel=1e-4)


def test_older_pairs_are_scored_again_so_that_the_starting_model_is_still_its_own_reference(tmp_path):
    restored(FIXTURES[0].with_name("with_dpo.json"), tmp_path)
    resumed, fresh = (formats["trainer"]("dpo", tmp_path) for _ in range(2))
    resumed.train(resume_from_checkpoint=tmp_path / "dpo")
    fresh.args.overwrite_output_dir = True
    fresh.train()
    stored = json.loads((tmp_path / "dpo/dpo_pairs.json").read_text())["pairs"]
    assert [pair.chosen for pair in resumed.train_dataset] == [pair["chosen"] for pair in stored]
    for ours, new in zip(resumed.train_dataset, fresh.train_dataset, strict=True):
        assert ours.reference == pytest.approx(new.reference, abs=1e-4)


def test_older_pairs_are_made_anew_if_the_same_extractor_now_finds_other_entities(tmp_path, caplog):
    restored(FIXTURES[0].with_name("with_dpo.json"), tmp_path)
    trainer, state = formats["trainer"]("dpo", tmp_path), tmp_path / "dpo/dpo_pairs.json"
    stored = json.loads(state.read_text())
    stored["origin"][pairs.CANDIDATES] = "other"
    state.write_text(json.dumps(stored))
    with pytest.raises(ErosError, match="made with another extractor"):
        trainer.train(resume_from_checkpoint=tmp_path / "dpo")
    records.write_config(tmp_path / "dpo", trainer.args)
    assert trainer.train(resume_from_checkpoint=tmp_path / "dpo").global_step == 5
    assert "the pairs are made anew" in caplog.text


def test_a_sheet_and_key_of_format_1_still_read(eros, tmp_path):
    (tmp_path / "a.key.json").write_text(KEY)
    header = "item,summary,informativeness (1-5),conciseness (1-5),fluency (1-5),entity_coverage (1-5),document"
    (tmp_path / "a.csv").write_text(f"{header}\nitem-0a1b-1,Short.,1,2,3,4,A text.", encoding="utf-8-sig")
    [system] = json.loads(eros("ratings", tmp_path / "a.csv", "--json").out)["systems"]
    means = {name: score["mean"] for name, score in system["scores"].items()}
    assert means == {"informativeness": 1, "conciseness": 2, "fluency": 3, "entity_coverage": 4}
    assert "too old to hold" in eros("ratings", tmp_path / "a.csv", "--output", tmp_path / "rows.jsonl").err


def test_a_key_of_format_2_still_gives_training_rows(eros, tmp_path):
    (tmp_path / "a.key.json").write_text(KEY_WITH_TEXTS)
    (tmp_path / "a.csv").write_text("item,true,useful\nitem-0a1b-1,yes,no")
    assert eros("ratings", tmp_path / "a.csv", "--output", tmp_path / "rows.jsonl").status == 0
    row = {"id": "r0", "document": "A text.", "prediction": "Short.", "faithful": True, "useful": False}
    assert tiny.read_jsonl(tmp_path / "rows.jsonl") == [row]


def test_a_stored_manifest_and_record_of_training_data_still_read(tmp_path):
    (tmp_path / "training_data.json").write_text(TRAINING_DATA)
    (tmp_path / manifest.MANIFEST_FILE).write_text(MANIFEST)
    data = lineage.TrainingData.read(tmp_path)
    assert (data.source, data.are_unseen(["A  text.", "Another."], "rows")) == ("a.csv", [False, True])
    assert manifest.is_own(tmp_path / "training_data.json") and manifest.Manifest.read(tmp_path).unfinished


def test_each_format_version_has_a_fixture():
    stored = [
        (file.rpartition("/")[2], text) for path in FIXTURES for file, text in json.loads(path.read_text()).items()
    ]
    stored += [("key", KEY), ("key", KEY_WITH_TEXTS), ("manifest", MANIFEST), ("training_data.json", TRAINING_DATA)]
    modules = {
        "eros.json": settings,
        "eepd.json": storage,
        "ppo_state.json": ppo,
        "dpo_pairs.json": pairs,
        "run_state.json": checkpoints,
        "checker.json": entailment,
        "key": ratings,
        "manifest": manifest,
        "training_data.json": lineage,
    }
    for name, module in modules.items():
        versions = {json.loads(text)["format_version"] for file, text in stored if file == name}
        assert versions == set(range(1, module.FORMAT_VERSION + 1)), name
