import pytest

from eros import Summarizer

TEXTS = ["Acme shares email.", "Łukasz Marín paid ₹5 in Almería — “twice”."]


@pytest.mark.parametrize("family", ["t5", "pegasus"])
def test_the_letters_that_a_model_lacks_are_named(models, extractor, sft, family, caplog):
    Summarizer.from_pretrained(models[family], extractor=extractor)(TEXTS, max_target_length=2)
    sft(model=models[family], rows=[{"document": text, "summary": "Acme"} for text in TEXTS])
    assert caplog.text.count("vocabulary lacks Ł í ₹, which 1 documents have") == 2 and "(texts[1])" in caplog.text


def test_a_model_that_has_every_letter_gets_no_warning(bart, extractor, caplog):
    Summarizer.from_pretrained(bart, extractor=extractor)(TEXTS, max_target_length=2)
    assert "vocabulary" not in caplog.text
