import json

import pytest
import tiny

from eros import ErosError, SFTConfig, SFTTrainer, Summarizer

DOCUMENTS = [row["document"] for row in tiny.pairs()]


@pytest.fixture(scope="module", params=["bart", "t5"])
def plain(request, models, extractor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    options = {"max_steps": 120, "learning_rate": 1e-2, "max_target_length": 20, "copy_head": "none", "use_cpu": True}
    SFTTrainer(
        models[request.param], SFTConfig(output_dir=folder, extractor=extractor, **options), tiny.pairs()
    ).train()
    return folder


def test_it_writes_what_transformers_does_and_says_when_it_is_cut(plain):
    ours, fast = Summarizer.from_pretrained(plain), Summarizer.from_pretrained(plain, backend="ctranslate2")
    for options in ({}, {"num_beams": 3}, {"max_target_length": 3}):
        expected, found = ours(DOCUMENTS, **options), fast(DOCUMENTS, **options)
        assert sum(a.to_dict() == b.to_dict() for a, b in zip(found, expected, strict=True)) >= 6  # It rounds to int8.
    assert len(set(expected)) > 4 and all(summary.truncated for summary in expected)
    with pytest.raises(ErosError, match="cannot steer"):
        fast(DOCUMENTS, faithful=True)


def test_verify_finds_another_summary(plain):
    fast = Summarizer.from_pretrained(plain, backend="ctranslate2")
    first = fast(DOCUMENTS[0])
    other = fast(DOCUMENTS[0], verify=True, checker=lambda passages, claims: [float(c != first) for c in claims])
    assert other != first and (other.verdict == "supported") == all(entity.supported for entity in other.entities)


def test_an_export_is_used_without_converting_and_goes_when_its_model_is_replaced(
    plain, eros, sft, tmp_path, monkeypatch
):
    assert eros("export", plain, tmp_path / "out").status == 0
    monkeypatch.delattr("eros.generation.ctranslate.convert")
    rows = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(1))
    found = eros("summarize", rows, "--model", tmp_path / "out", "--backend", "ctranslate2", "--json")
    assert json.loads(found.out)["prediction"] == Summarizer.from_pretrained(plain)(DOCUMENTS[0])
    sft("out", max_steps=1, overwrite_output_dir=True).train()
    assert not (tmp_path / "out/ctranslate2").exists()


def test_a_copy_head_is_refused_with_the_way_to_leave_it_behind(trained):
    with pytest.raises(ErosError, match=r"cannot run a copy head\. Use the folder that `eros export` makes"):
        Summarizer.from_pretrained(trained, backend="ctranslate2")


@pytest.mark.parametrize(
    ("name", "effect"),
    [("encoder_repetition_penalty", "keep less to their source"), ("word_repetition_penalty", "repeat more words")],
)
def test_it_says_which_penalty_it_lacks(plain, caplog, name, effect):
    fast = Summarizer.from_pretrained(plain, backend="ctranslate2")
    with pytest.raises(ErosError, match=f"has no {name}"):
        fast(DOCUMENTS[0], num_beams=2, **{name: 1.6})
    setattr(fast.model.generation_config, name, 1.6)
    assert fast(DOCUMENTS[0], num_beams=2) and effect in caplog.text
