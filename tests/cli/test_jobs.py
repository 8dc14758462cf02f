import json
import os
import shutil

import pytest
import tiny
from filelock import FileLock

ROWS = [row | {"prediction": row["summary"]} for row in tiny.pairs(5)]


@pytest.fixture(params=["summarize", "check"])
def command(request, trained, extractor, tmp_path):
    nli = tiny.save_nli(tmp_path / "nli", favoring="entailment")
    model = ["--model", trained] if request.param == "summarize" else ["--checker", nli, "--extractor", extractor]
    return [request.param, tiny.write_jsonl(tmp_path / "rows.jsonl", ROWS), *model, "--batch-size", 1]


def test_a_stopped_job_goes_on_to_the_file_of_an_unbroken_one(eros, command, tmp_path):
    whole, out = eros(*command, "--json").out, tmp_path / "new/out.jsonl"
    assert eros(*command, "--output", out, "--resume").out == "" and out.read_text() == whole
    first, second, *rest = whole.splitlines(keepends=True)
    kept = first.replace("shares", "keeps")
    out.write_text(kept + second[:30])
    for _ in range(2):
        assert eros(*command, "--output", out, "--resume").status == 0
        assert out.read_text() == "".join([kept, second, *rest]) != whole


@pytest.mark.parametrize(
    ("text", "flags", "error"),
    [
        ("mine\n", [], "is not empty. Add --resume"),
        ("mine", ["--resume"], "line 1: eros did not write it"),
        ('{"id": "r0", "note": "mine"}', ["--resume"], "line 1: eros did not write it"),
        ('{"id": "r0", "note": "mine"}\n', ["--resume"], "line 1: eros did not write it"),
        ('{"id": "x", "prediction": "", "entities": []}\n', ["--resume"], 'the id "x", which the input lacks'),
        ("", ["--resume", "--html", "a.html"], "--html needs every row"),
    ],
)
def test_another_file_is_left_as_it_is(eros, command, tmp_path, text, flags, error):
    (out := tmp_path / "out.jsonl").write_text(text)
    result = eros(*command, "--output", out, *flags)
    assert result.status == 1 and error in result.err and out.read_text() == text


def test_an_earlier_failure_still_fails_the_job(eros, command, tmp_path):
    (out := tmp_path / "out.jsonl").write_text(
        json.dumps({"id": "r1", "prediction": ROWS[1]["summary"], "entities": [], "verdict": "unsupported"}) + "\n"
    )
    assert eros(*command, *["--strict"] * (command[0] == "check"), "--output", out, "--resume").status == 1
    assert [row["id"] for row in tiny.read_jsonl(out)] == ["r1", "r0", "r2", "r3", "r4"]


def unnamed(rows):
    return [{name: row[name] for name in ("document", "prediction")} for row in rows]


@pytest.mark.parametrize("has_record", [True, False])
def test_a_row_that_is_no_longer_the_same_text_is_refused(eros, command, tmp_path, has_record):
    out = tmp_path / "out.jsonl"
    tiny.write_jsonl(command[1], unnamed(ROWS[1:]))
    eros(*command, "--output", out)
    before = out.read_text()
    if not has_record:  # As a release wrote it.
        (tmp_path / ".out.jsonl.job.json").unlink()
    tiny.write_jsonl(command[1], unnamed(ROWS))
    result = eros(*command, "--output", out, "--resume")
    assert result.status == 1 and "id 1 is not the text that it was" in result.err and out.read_text() == before


def test_new_rows_are_added_but_other_options_or_weights_are_refused(eros, command, tmp_path):
    kind, colon, folder = command[3].rpartition(":")
    model = shutil.copytree(folder, tmp_path / "model")
    command = [*command[:3], f"{kind}{colon}{model}", *command[4:], "--output", tmp_path / "out.jsonl", "--resume"]
    tiny.write_jsonl(command[1], ROWS[1:])
    eros(*command)
    tiny.write_jsonl(command[1], ROWS)
    other = ["--threshold", 0.9] if command[0] == "check" else ["--num-beams", 2]
    assert f"was made with another {other[0]}." in eros(*command, *other).err
    assert eros(*command).status == 0
    assert [row["id"] for row in tiny.read_jsonl(tmp_path / "out.jsonl")] == ["r1", "r2", "r3", "r4", "r0"]
    os.utime(model / "model.safetensors", (1, 1))
    assert f"was made with another {command[2]}." in eros(*command).err


def test_a_file_takes_one_job_at_a_time_and_no_other_format(eros, command, tmp_path):
    with FileLock(tmp_path / ".out.jsonl.lock"):
        assert "another job is writing" in eros(*command, "--output", tmp_path / "out.jsonl").err
    for name in ("out.jsonl.gz", "out.csv"):
        assert "written as plain JSON Lines" in eros(*command, "--output", tmp_path / name).err


def test_a_resumed_job_samples_what_an_unbroken_one_does(eros, trained, tmp_path):
    out = tmp_path / "out.jsonl"
    rows = tiny.write_jsonl(tmp_path / "rows.jsonl", ROWS)
    command = ["summarize", rows, "--model", trained, "--do-sample", "--temperature", 3, "--output", out, "--resume"]
    eros(*command)
    whole = out.read_text()
    out.write_text("".join(whole.splitlines(keepends=True)[:2]))
    eros(*command)
    assert out.read_text() == whole and ROWS[4]["summary"] not in whole


def test_a_row_says_what_was_cut(eros, trained, tmp_path):
    command = ["summarize", tiny.write_jsonl(tmp_path / "rows.jsonl", ROWS[:1]), "--model", trained, "--json"]
    for flags, cut in (([], False), (["--max-source-length", 8, "--max-target-length", 3], True)):
        row = json.loads(eros(*command, *flags).out)
        assert (row["source_truncated"], row["truncated"]) == (cut, cut)
