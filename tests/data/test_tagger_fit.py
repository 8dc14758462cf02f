import pytest
import tiny

from eros.data.tagger_fit import is_lower_cased

PROSE = "Acme collects your email and sends it to Cobalt every day. " * 6


@pytest.mark.parametrize(
    ("text", "lowered"),
    [(PROSE.lower(), True), ("éè ü " * 80, True), (PROSE, False), ("no names here", False), ("隐私政策" * 200, False)],
)
def test_only_a_long_text_without_its_capitals_is_lower_cased(text, lowered):
    assert is_lower_cased(text) == lowered


@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize("command", ["extract", "evaluate", "summarize", "data stats", "data filter", "sft"])
def test_every_command_warns_once_of_lower_cased_documents(eros, trained, extractor, tmp_path, command, case):
    rows = [{"document": text, "summary": "x", "prediction": "x"} for text in (PROSE, case(PROSE))]
    file = tiny.write_jsonl(tmp_path / "rows.jsonl", rows)
    more = {
        "summarize": [file, "--model", trained],
        "data stats": [file, "--model", trained],
        "data filter": [file, tmp_path / "kept.jsonl"],
        "sft": [
            "--train_file",
            file,
            "--model_name_or_path",
            trained,
            "--output_dir",
            tmp_path / "run",
            "--max_steps",
            1,
        ],
    }
    result = eros(*command.split(), *more.get(command, [file]), "--extractor", extractor)
    assert result.status == 0, result.err
    assert result.err.count(f"1 of 2 documents are in lower case ({file}, line 2)") == (case is str.lower)
