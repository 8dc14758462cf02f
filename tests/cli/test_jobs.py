import pytest
import tiny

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
        '{"id": "r1", "prediction": "", "entities": [], "verdict": "unsupported"}\n'
    )
    assert eros(*command, *["--strict"] * (command[0] == "check"), "--output", out, "--resume").status == 1
    assert [row["id"] for row in tiny.read_jsonl(out)] == ["r1", "r0", "r2", "r3", "r4"]
