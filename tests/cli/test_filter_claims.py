import json

import pytest
import tiny

SOURCE = "this policy says that Acme shares email with Cobalt."
TRUE, FALSE = "Acme shares email with Cobalt.", "Acme shares email with Gannet."
REFERENCES = [TRUE, FALSE, f"{FALSE} They keep it.\n{TRUE}\n{TRUE}"]


@pytest.fixture
def run(eros, extractor, tmp_path):
    rows = [{"text": SOURCE, "highlights": text, "n": at} for at, text in enumerate(REFERENCES)]
    tiny.write_jsonl(tmp_path / "in.jsonl", rows)
    paths = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    return lambda *flags: eros("data", "filter", *paths, "--extractor", extractor, "--json", *flags)


@pytest.mark.parametrize(("drop", "kept"), [("rows", {0: TRUE}), ("sentences", {0: TRUE, 2: f"{TRUE}\n{TRUE}"})])
def test_unsupported_references_or_their_sentences_are_dropped(run, tmp_path, drop, kept):
    result = run("--checker", tiny.save_nli(tmp_path / "nli", favoring="entailment"), "--drop", drop)
    assert json.loads(result.out) == {
        "rows": 3,
        "kept": len(kept),
        "dropped": 3 - len(kept),
        "shortened": len(kept) - 1,
    }
    assert tiny.read_jsonl(tmp_path / "out.jsonl") == [
        {"text": SOURCE, "highlights": t, "n": n} for n, t in kept.items()
    ]


def test_nothing_is_written_if_the_model_supports_nothing(run, tmp_path):
    result = run("--checker", tiny.save_nli(tmp_path / "nli", favoring="neutral"))
    assert result.status and "each of the 3 references is unsupported" in result.err
    assert not (tmp_path / "out.jsonl").exists()


def test_dropping_sentences_needs_a_checker(run):
    assert "need --checker" in run("--drop", "sentences").err
