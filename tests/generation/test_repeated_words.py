"""A word is charged for coming twice in a sentence, unless its source has it so."""

import pytest
import torch

from eros import Summarizer
from eros.generation.processors.repetition import RepeatedWordLogitsProcessor
from eros.model.loader import load_model
from eros.model.writer import save_model

ONCE = "we share your email. we store your email."
TWICE = "we share your email with your email."


@pytest.mark.parametrize(
    ("text", "documents", "charges"),
    [
        ("we share email with", [ONCE], [-3, -3]),
        ("we share Email with", [ONCE], [-3, -3]),
        ("we share email. we store", [ONCE], [0, 0]),
        ("we share with", [ONCE], [0, 0]),
        ("we share email with", [TWICE, ONCE], [0, 0, -3, -3]),
        ("email with email with", [TWICE], [-3, -3]),
    ],
)
def test_what_each_beam_is_charged_for_email(bart, text, documents, charges):
    vocabulary = load_model(bart).vocabulary
    email, short = (vocabulary.tokenize(f"to {word}")[0][len(vocabulary.tokenize("to")[0])] for word in ("email", "we"))
    beams = torch.tensor([vocabulary.tokenize(text)[0]] * len(charges))
    scores = torch.zeros(len(beams), vocabulary.size)
    found = RepeatedWordLogitsProcessor(3, vocabulary.tokenizer, documents)(beams, scores)
    assert found[:, email].tolist() == charges
    assert not found[:, short].any() and not scores.any()


@pytest.mark.parametrize("head", ["none", "mixture", "paper"])
def test_a_model_that_stutters_stops(sft, tmp_path, head):
    rows = [{"document": ONCE, "summary": "we share email email."}]
    sft(rows=rows * 2, copy_head=head, max_steps=40, max_target_length=12).train()
    summarizer = Summarizer.from_pretrained(tmp_path / "sft")
    assert summarizer(ONCE) == "we share email email."
    assert summarizer(ONCE, word_repetition_penalty=50).split(".")[0].count("email") == 1


def test_a_model_that_no_trainer_saved_keeps_its_charge(bart, tmp_path):
    model = load_model(bart)
    model.generation_config.update(_from_model_config=True)
    model.generation_config.word_repetition_penalty = 2.0
    save_model(model, tmp_path)
    assert load_model(tmp_path).generation_config.word_repetition_penalty == 2
