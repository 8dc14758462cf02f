from dataclasses import replace

import numpy as np
import pytest
import tiny

from eros import Summarizer
from eros.data.picker import FEATURES, Picker, sentences
from eros_extraction.loader import load_extractor
from eros_rewards.checks.degeneration import repeated_sentences

FIRST, SECOND = "Acme collects your email every day.", "Cobalt sends it to Dunmore."


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("We share it with banks. We share it with banks.", [False, True]),
        ("We share it with banks. We share it with shops. We share it with employers.", [False, False, True]),
        ("We share it with all. We share it with some. We share it with shops.", [False, False, False]),
        ("Banks get your data. Shops get it too.", [False, False]),
    ],
)
def test_a_phrase_may_come_as_often_as_the_picks_have_it(written, expected):
    picks = sentences("We share it with banks. We share it with shops.").words
    assert repeated_sentences(sentences(written).words, picks) == expected


@pytest.fixture
def summary_of(bart, extractor, monkeypatch):
    """What comes of a model that writes `text`, and `rewrite` when asked to be faithful."""

    def summarize(text, ends=True, picker=True, rewrite="", **options):
        model = tiny.with_head(bart, extractor, "none")
        if picker:
            model.settings = replace(model.settings, picker=Picker(np.zeros(FEATURES, np.float32), 99.0, 0.0))
        first, second = (model.vocabulary.tokenize(t)[0] + [model.vocabulary.end_id] * ends for t in (text, rewrite))
        monkeypatch.setattr(
            "eros.generation.loop.generate", lambda *a, sources: [first] if a[-1] == 1 else [second] * a[-1]
        )
        return Summarizer(model, load_extractor(extractor))(f"{FIRST} {SECOND}", **options)

    return summarize


def test_a_repeat_is_left_out_and_what_follows_it_stays(summary_of):
    summary = summary_of(f"{FIRST} {FIRST} {SECOND} {SECOND}")
    assert (summary, summary.truncated) == (f"{FIRST} {SECOND}", False)
    assert [summary[e.start : e.end] for e in summary.entities] == ["Acme", "Cobalt", "Dunmore"]


def test_a_loop_that_meets_the_limit_ends_whole_and_another_cut_is_still_reported(summary_of):
    looped, cut = summary_of(f"{FIRST} {FIRST} Acme", ends=False), summary_of(f"{FIRST} Cobalt", ends=False)
    assert (looped, looped.truncated) == (FIRST, False)
    assert (cut, cut.truncated) == (f"{FIRST} Cobalt", True)


def test_a_faithful_rewrite_loses_its_repeats_too(summary_of):
    summary = summary_of("Gannet collects your email.", rewrite=f"{FIRST} {FIRST}", faithful=True)
    assert (summary, summary.faithful) == (FIRST, True)


@pytest.mark.parametrize("options", [{"picker": False}, {"min_target_length": 5}])
def test_without_a_picker_or_with_a_least_length_every_sentence_stays(summary_of, options):
    assert summary_of(f"{FIRST} {FIRST}", **options) == f"{FIRST} {FIRST}"
