import pytest
import tiny
import torch

from eros import Summarizer
from eros.extraction.loading import load_extractor
from eros.generation.processors.repetition import (
    REPEAT_PENALTY,
    STUTTER_PENALTY,
    NoRepeatEntityLogitsProcessor,
    stutters,
)


@pytest.mark.parametrize(
    ("before", "name", "expected"),
    [
        ("said Gen", "Gen Golan", True),
        ("sold to the", "The Times", True),
        ("Andy Murray", "Murray", True),
        ("beat Murray", "Andy Murray", True),
        ("at Sunder", "Sunderland", True),
        ("in New York", "New York City", True),
        ("Acme ,", "Acme", False),
        ("head of", "Bank of England", False),
        ("A", "Acme", False),
        ("a man", "Manchester", False),
        ("", "Acme", False),
    ],
)
def test_a_name_stutters_only_right_after_a_part_of_itself(before, name, expected):
    assert stutters(before.split(), name.split()) == expected


def test_each_beam_is_kept_from_the_echoes_of_its_own_document(bart, extractor):
    model = tiny.with_head(bart, extractor)
    documents = ["by Borealis Labs and Acme", "by Acme"]
    sources, _ = tiny.batches(model, [{"document": text, "summary": "x"} for text in documents])
    size, spelled = model.vocabulary.size, lambda text: model.vocabulary.tokenize(text)[0]
    tails = [spelled(" Borealis"), [size], spelled(" Borealis"), spelled(" Acme")]
    taken = torch.tensor([[0] * (9 - len(tail)) + tail for tail in tails])
    scores = NoRepeatEntityLogitsProcessor(model.vocabulary, sources.entity_tokens)(taken, torch.zeros(4, size + 2))
    banned = [set((row == -STUTTER_PENALTY).nonzero()[:, 0].tolist()) for row in scores]
    assert banned == [{size}, {size, spelled(" Borealis")[0], spelled(" Labs")[0]}, set(), {size}]


@pytest.mark.parametrize(
    ("before", "cost"),
    [
        ("Acme shares with", REPEAT_PENALTY),
        ("Acme's email,", REPEAT_PENALTY),
        ("Acme shares. with", 0),
        ("Acmes with", 0),
    ],
)
def test_a_name_that_the_sentence_has_is_less_likely_to_be_copied(bart, extractor, before, cost):
    model = tiny.with_head(bart, extractor)
    sources, _ = tiny.batches(model, [{"document": "by Acme and Cobalt", "summary": "x"}])
    taken, scores = torch.tensor([model.vocabulary.tokenize(before)[0]]), torch.zeros(1, model.vocabulary.size + 2)
    assert NoRepeatEntityLogitsProcessor(model.vocabulary, sources.entity_tokens)(taken, scores)[0, -2:].tolist() == [
        -cost,
        0,
    ]


def test_blocking_repeats_stops_a_model_that_only_copies_from_stuttering(bart, extractor):
    model = tiny.with_head(bart, extractor)
    torch.nn.init.constant_(model.head.gate[-1].bias, 50)
    summarizer = Summarizer(model, load_extractor(extractor))
    free, blocked = (summarizer("by Acme", max_target_length=8, no_repeat_ngram_size=size) for size in (0, 7))
    assert "Acme Acme" in free
    assert blocked.count("Acme") > 1 and "Acme Acme" not in blocked
