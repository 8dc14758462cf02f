import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from eros import ErosError, Report, Summarizer
from eros.data import picker_fitting as fitting
from eros.data.alignment import align_source
from eros.data.picker import BUCKETS, FEATURES, Features, Picker, picked_by_reference, rescored, sentences, word_codes
from eros.data.windows import Reading
from eros.model.loader import load_model
from eros.model.settings import ModelSettings
from eros_extraction.loader import load_extractor
from eros_rewards.rouge import tokens

KEPT = "{} collects your {} today."
DROPPED = "{} has an office near {}."


def policies(count, seed=0):
    """Each has one sentence that its summary takes, at any place among four that it does not."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        first, *names = rng.sample(tiny.NAMES, 6)
        summary = KEPT.format(first, rng.choice(tiny.THINGS))
        parts = [summary, *(DROPPED.format(name, names[0]) for name in names[1:])]
        rng.shuffle(parts)
        rows.append({"document": " ".join(parts), "summary": summary})
    return rows


def texts(document, spans):
    return [document[start:end] for start, end in spans]


def earliest_first(words):
    weights = np.zeros(FEATURES, np.float32)
    weights[3] = -1
    return Picker(weights, words, 0.0)


@pytest.fixture
def picking(sft, tmp_path):
    sft(rows=policies(40), pick_ratio=1.0, max_steps=1).train()
    return tmp_path / "sft"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ("We ask Dr. Lee, e.g. Mondays. Then we stop", ["We ask Dr. Lee, e.g. Mondays.", "Then we stop"]),
        ("# Title\n\nA wrapped\nline. \n- one;\ntwo", ["Title", "A wrapped\nline.", "- one;", "two"]),
        ("####Data##We use:##your name ## 2. More on C# here", ["Data", "We use:", "your name", "2. More on C# here"]),
        ("我们收集数据。您可以拒绝。", ["我们收集数据。", "您可以拒绝。"]),
        ("we found no effect . it was small .", ["we found no effect .", "it was small ."]),
        ("?!", ["?!"]),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(document, expected):
    assert texts(document, sentences(document).spans) == expected


@given(
    st.lists(st.sampled_from(["One", "two", " ", ". ", "\n", "##", ",", "。", "word " * 170]), min_size=1).map("".join)
)
def test_sentences_hold_every_word_once_and_are_bounded(document):
    found = sentences(document)
    assert [word for words in found.words for word in words] == tokens(document)
    assert all(len(text) <= 800 for text in texts(document, found.spans) if tokens(text))
    assert earliest_first(3).pick(document)[0] == found.spans[0]


def test_the_picks_come_nearest_to_the_length_and_say_nothing_twice():
    document = "One two. One two. Three four five. Six seven eight nine."
    assert texts(document, earliest_first(6).pick(document)) == ["One two.", "Three four five."]
    assert texts(document, earliest_first(6).pick(document, words=1)) == ["One two."]
    assert texts(document, earliest_first(6).pick(document, including=[(39, 44)])) == [
        "One two.",
        "Six seven eight nine.",
    ]
    assert texts(document, picked_by_reference(document, "Three four or five")) == ["Three four five."]


def test_a_lead_in_is_never_picked_without_what_follows_it():
    document = "**We collect:**\n- your name\n- your photos"
    assert texts(document, earliest_first(2).pick(document)) == ["- your name"]
    assert texts(document, earliest_first(4).pick(document)) == ["**We collect:**", "- your name"]


def test_a_sentence_gains_the_matches_that_it_is_expected_to_add():
    # Each word has half of the document's 70%: a rate of 0.7 in two words. "b" has 30% of a usual rate of 1 too.
    rates = np.zeros(BUCKETS, np.float32)
    rates[word_codes("b")] = 1
    assert rescored(["a", "b"], np.array([0.5, 0.5]), rates, 2) == pytest.approx(1.5 - np.exp([-0.7, -1.3]))
    assert rescored(["a", "a"], np.array([0.5, 0.4]), rates, 2) == pytest.approx(
        [1.5 - np.exp(-1.4), 1.4 - 2.4 * np.exp(-1.4)]
    )


def test_a_sentence_that_says_the_same_in_another_order_gives_way_to_a_new_one():
    document, plain = "We sell names. Names we sell. They keep photos.", earliest_first(6)
    plain = replace(plain, weights=plain.weights / 10)
    assert texts(document, plain.pick(document))[1] == "Names we sell."
    picker = replace(plain, word_rates=np.zeros(BUCKETS, np.float32))
    assert texts(document, picker.pick(document)) == ["We sell names.", "They keep photos."]
    assert picker.pick("?!") == [(0, 2)]


def test_of_two_sentences_with_the_references_words_one_is_best_for_rouge():
    parts = ["we sell names", "we sell names too", "it rains", "they keep photos"]
    assert fitting.best_for_rouge(parts, np.ones(4), "we sell names and they keep photos").tolist() == [1, 0, 0, 1]


def test_ridge_gives_the_closed_form():
    rng = np.random.default_rng(0)
    dense, labels, weights = rng.normal(size=(20, 6)).astype(np.float32), rng.random(20), rng.random(20)
    rows, columns = dense.nonzero()
    found = fitting.ridge(Features(rows, columns, dense[rows, columns]), labels, weights)
    exact = np.linalg.solve(dense.T * weights @ dense + fitting.RIDGE * np.eye(6), dense.T * weights @ labels)
    np.testing.assert_allclose(found[:6], exact, atol=1e-5)
    assert not found[6:].any()


def test_a_saved_picker_finds_the_wanted_sentence_of_new_documents(picking):
    picker = ModelSettings.read(picking).picker
    for row in policies(20, seed=1):
        assert texts(row["document"], picker.pick(row["document"])) == [row["summary"]]


def test_the_length_picked_grows_as_the_references_do(sft):
    rows = [{"document": "A b c d. " * size**2, "summary": "a " * size} for size in [3, 10, 30] * 10]
    picker = sft(rows=rows, pick_ratio=2.0).model.settings.picker
    assert picker.growth == pytest.approx(0.5, abs=0.01)
    assert picker.words == pytest.approx(2 * 250**0.5, rel=0.02)


def test_the_model_reads_the_picks_alone_and_copies_point_into_the_document(bart, extractor):
    vocabulary, document = load_model(bart).vocabulary, "Acme is old.\n\nCobalt is new.\n\nDunmore pays. Fathom too."
    spans, entities = sentences(document).spans, load_extractor(extractor)([document])[0]
    source = align_source(vocabulary, document, entities, Reading(256, 256), [spans[0], *spans[2:]])
    alone = "Acme is old. Dunmore pays. Fathom too."
    expected = align_source(vocabulary, alone, load_extractor(extractor)([alone])[0], Reading(256, 256))
    assert source.text(document) == alone and source.ids.tolist() == expected.ids.tolist()
    assert [c.positions for c in source.candidates] == [c.positions for c in expected.candidates]
    assert [document[c.entity.start : c.entity.end] for c in source.candidates] == ["Acme", "Dunmore", "Fathom"]
    cut = align_source(vocabulary, document, entities, Reading(len(source.ids) - 1, 256), [spans[0], *spans[2:]])
    assert (cut.text(document), cut.tokens_cut) == (alone[:-1], 1)


def test_sft_is_taught_on_the_references_sentences_and_all_else_reads_the_pickers(sft, ppo, tmp_path):
    others = " ".join(DROPPED.format(name, "Cobalt") for name in ("Acme", "Dunmore", "Gannet", "Halcyon"))
    odd = {"document": f"{others} Fathom collects your email today.", "summary": "Acme has an office near Cobalt."}
    rows = [*policies(40), odd]
    trainer = sft(rows=rows, validation=rows[-1:], pick_ratio=1.0, max_steps=1)
    assert trainer.train_dataset[-1].source.names == ["Acme", "Cobalt"]
    assert trainer.eval_dataset[0].source.names == ["Fathom"]
    trainer.train()
    second = ppo(model=tmp_path / "sft", rows=rows[-1:], max_steps=1)
    assert second.train_dataset[0].source.names == ["Fathom"]
    second.train()
    assert repr(ModelSettings.read(tmp_path / "ppo").picker) == repr(trainer.model.settings.picker)


def test_another_sft_keeps_the_picker_unless_told_to_drop_it(sft, picking, tmp_path):
    sft("next", model=picking, max_steps=1).train()
    assert repr(ModelSettings.read(tmp_path / "next").picker) == repr(ModelSettings.read(picking).picker)
    sft("next", model=picking, max_steps=1, pick_ratio=0, overwrite_output_dir=True).train()
    assert "picker" not in json.loads((tmp_path / "next/eros.json").read_text())
    assert not (tmp_path / "next/picker.safetensors").exists()


def test_a_resumed_run_equals_an_unbroken_one_and_needs_its_picker(sft, tmp_path):
    options = {"rows": policies(16), "save_steps": 2, "max_steps": 4}
    sft(pick_ratio=1.0, **options).train()
    sft("resumed", **options).train(resume_from_checkpoint=tmp_path / "sft/checkpoint-2")
    for name in ("model.safetensors", "picker.safetensors", "eros.json"):
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "sft" / name).read_bytes()
    with pytest.raises(ErosError, match="Give the pick_ratio"):
        sft("without", pick_ratio=0, **options).train(resume_from_checkpoint=tmp_path / "sft/checkpoint-2")


def test_the_page_shows_what_was_picked_and_steering_reaches_the_rest(picking):
    document, summarizer = (
        "Acme has an office near Cobalt. Fathom collects your email today.",
        Summarizer.from_pretrained(picking),
    )

    def unpicked(summary):
        return [part.text for part in BeautifulSoup(Report(summary).html, "html.parser").select(".unpicked")]

    assert unpicked(summarizer(document)) == ["Acme has an office near Cobalt. "]
    assert unpicked(summarizer(document, words=11)) == []
    steered = summarizer(document, entities=["Cobalt"])
    assert "Cobalt" in steered and unpicked(steered) == [" Fathom collects your email today."]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_damaged_picker_is_named(picking, damage):
    damage(picking / "picker.safetensors")
    with pytest.raises(ErosError, match=r"picker\.safetensors: it is missing or damaged"):
        load_model(picking)
