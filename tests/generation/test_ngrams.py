"""N-gram blocking stops a loop, and breaks no name."""

import pytest
import torch

from eros import Summarizer
from eros.generation.processors.repetition import NoRepeatNGramOutsideNamesLogitsProcessor
from eros.model.loader import load_model
from eros_extraction.loader import load_extractor

DOCUMENT = "#Person1#: we send your email to the Bank of Zyx.\n#Person2#: and metoprolol to Zoë Qux. Qux pays."
TALK = {"document": DOCUMENT, "summary": "#Person1# sends #Person2# email. #Person2# shares with #Person1#."}


def blocked_tokens(vocabulary, text, documents=(DOCUMENT,), row=0):
    """Those of `text` that are ruled out after the tokens before them."""
    rule = NoRepeatNGramOutsideNamesLogitsProcessor(3, vocabulary.tokenizer, list(documents))
    tokens, scores = vocabulary.tokenize(text)[0], torch.zeros(2 * len(documents), vocabulary.size)
    steps = ((rule(torch.tensor([tokens[:at]] * len(scores)), scores), token) for at, token in enumerate(tokens) if at)
    return "".join(vocabulary.pieces[token] for found, token in steps if found[row, token] < 0)


@pytest.mark.parametrize("family", ["bart", "t5"])
@pytest.mark.parametrize("name", ["#Person2#", "Bank of Zyx", "metoprolol", "Zoë Qux"])
def test_a_name_or_word_of_the_source_can_be_written_again(models, family, name):
    vocabulary, text = load_model(models[family]).vocabulary, f"to {name} with your {name}"
    name_is_spelled = vocabulary.text_of(vocabulary.tokenize(name)[0]).strip() == name  # This T5 has no ë.
    assert (blocked_tokens(vocabulary, text) == "") == name_is_spelled
    assert blocked_tokens(vocabulary, text, ["another text."]) != ""


def test_a_name_can_take_its_possessive_again(bart):
    vocabulary = load_model(bart).vocabulary
    assert blocked_tokens(vocabulary, "to #Person2#'s email with #Person2#'s") == ""
    assert blocked_tokens(vocabulary, "to #Person2#'s email with #Person2#'s email") != ""


def test_a_speaker_can_follow_the_same_word_again_but_not_itself(bart):
    vocabulary, text = load_model(bart).vocabulary, "to #Person1# with #Person2# your #Person2# with #Person1#"
    assert blocked_tokens(vocabulary, text) == ""
    assert blocked_tokens(vocabulary, "to #Person1# #Person1# #Person1#") == "#"


def test_a_phrase_cannot_be_nor_a_name_again_and_again(bart):
    vocabulary = load_model(bart).vocabulary
    assert blocked_tokens(vocabulary, "to collects your email and collects your email") == " email"
    assert blocked_tokens(vocabulary, "to Qux. Qux. Qux") == "Q"


def test_each_beam_goes_by_its_own_document(bart):
    vocabulary, documents = load_model(bart).vocabulary, ["another text.", DOCUMENT]
    found = [blocked_tokens(vocabulary, "to metoprolol with metoprolol", documents, row) for row in range(4)]
    assert list(map(bool, found)) == [True, True, False, False]


@pytest.mark.parametrize("copy_head", ["none", "mixture"])
@pytest.mark.slow
def test_a_trained_model_writes_both_speakers_twice(sft, tmp_path, copy_head):
    sft(rows=[TALK], copy_head=copy_head, max_steps=120, logging_steps=120, generation_no_repeat_ngram_size=4).train()
    backends = ["transformers"] + ["ctranslate2"] * (copy_head == "none")
    for summarizer in (Summarizer.from_pretrained(tmp_path / "sft", backend=backend) for backend in backends):
        assert summarizer(DOCUMENT, num_beams=1) == summarizer(DOCUMENT, num_beams=3) == TALK["summary"]


@pytest.mark.parametrize("copy_head", ["mixture", "paper"])
def test_copies_count_as_the_tokens_that_they_spell(sft, extractor, copy_head):
    rows = [{"document": "by Borealis Labs", "summary": "to Borealis Labs shares and Borealis Labs shares"}]
    trainer = sft(rows=rows, copy_head=copy_head, max_steps=60, logging_steps=60)
    trainer.train()
    summarizer = Summarizer(trainer.model, load_extractor(extractor))
    free, blocked = (summarizer(rows[0]["document"], no_repeat_ngram_size=size) for size in (0, 3))
    assert free == rows[0]["summary"] and all(entity.copied for entity in free.entities)
    assert blocked.startswith("to Borealis Labs shares and Borealis Labs") and blocked.count("Labs shares") == 1


def test_ctranslate2_blocks_what_transformers_does(sft, tmp_path):
    rows = [{"document": "by Acme", "summary": "Acme shares your email and shares your email and sends it."}]
    sft(rows=rows, copy_head="none", max_steps=100, logging_steps=100).train()
    fast = Summarizer.from_pretrained(tmp_path / "sft", backend="ctranslate2")
    assert fast("by Acme", no_repeat_ngram_size=0) == rows[0]["summary"]
    for beams in (1, 3):
        words = fast("by Acme", no_repeat_ngram_size=3, num_beams=beams).split()
        trigrams = list(zip(words, words[1:], words[2:], strict=False))
        assert words[:4] == rows[0]["summary"].split()[:4] and len(set(trigrams)) == len(trigrams)
