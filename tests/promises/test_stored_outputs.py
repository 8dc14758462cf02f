"""Exports and `--output` files that an earlier release wrote. `outputs.json` has them, and is never made again.

`released` is a job's first row from before jobs had records, and `recorded` the same with version 1 of its record.
"""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from folders import rebuild

from eros import ErosError, Summarizer
from eros.cli import job_record
from eros.generation import ctranslate
from eros.model.loader import load_model

STORED = json.loads(Path(__file__).with_name("outputs.json").read_text())
DOCUMENTS = [row["document"] for row in tiny.pairs(2)]
MARKER = "ctranslate2/eros.json"


def test_a_stored_export_opens_in_both_backends_and_a_later_one_is_refused(tmp_path):
    folder = rebuild(STORED["export"], tmp_path / "export")
    assert json.loads(STORED["export"][MARKER])["format_version"] == ctranslate.FORMAT_VERSION
    opened = Summarizer.from_pretrained(folder)
    assert opened(DOCUMENTS[0], max_target_length=12, no_repeat_ngram_size=1) == STORED["blocked"]

    ctranslate.convert(load_model(folder), tmp_path)  # The fixture has no weights, and their format is CTranslate2's.
    shutil.copy(tmp_path / "ctranslate2/model.bin", folder / "ctranslate2")
    fast = Summarizer.from_pretrained(folder, backend="ctranslate2")
    assert fast(DOCUMENTS, max_target_length=6) == STORED["summaries"]
    (folder / MARKER).write_text(json.dumps({"format_version": ctranslate.FORMAT_VERSION + 1}))
    with pytest.raises(ErosError, match="Upgrade eros"):
        Summarizer.from_pretrained(folder, backend="ctranslate2")


@pytest.mark.parametrize("kind", ["released", "recorded"])
def test_a_stored_job_goes_on_and_keeps_its_rows(eros, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    for name, text in (STORED["inputs"] | STORED[kind]).items():
        Path(name).write_text(text)
    result = eros(*STORED["command"].split(), "--resume")
    assert result.status == 0, result.err
    assert Path("out.jsonl").read_text().startswith(STORED[kind]["out.jsonl"])
    first, second = tiny.read_jsonl("out.jsonl")
    assert (first["id"], second["id"]) == ("r0", "r1") and first.keys() <= second.keys()
    assert json.loads(STORED["recorded"][".out.jsonl.job.json"])["format_version"] == job_record.FORMAT_VERSION
