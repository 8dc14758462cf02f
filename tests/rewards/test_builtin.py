import math

import pytest

from eros_extraction.loader import load_extractor
from eros_rewards.builtin import conciseness_score
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score

DOCUMENT = "this says that Acme sends your email to Cobalt and to Dunmore, but never to Fathom."
REFERENCE = "Acme shares email with Cobalt and with Gannet."  # The document does not have Gannet.


@pytest.fixture
def total(extractor):
    tag = load_extractor(extractor)

    def run(rewards, summary, **options):
        inputs = {"prompts": [DOCUMENT], "references": [REFERENCE], "completions": [summary]}
        for name, text in (("source", DOCUMENT), ("reference", REFERENCE), ("completion", summary)):
            inputs[f"{name}_entities"] = tag([text])
        return score(load_rewards(rewards, **options), inputs, ["row 1"]).total[0]

    return run


@pytest.mark.parametrize(("length", "target", "expected"), [(10, 10, 1), (5, 20, 0.25), (20, 5, 0.25), (0, 7, 0)])
def test_conciseness_by_hand(length, target, expected):
    assert conciseness_score(length, target) == expected


def test_conciseness_takes_a_target_in_place_of_the_reference(total):
    assert total("conciseness", "one two three four") == 4 / 8
    assert total({"name": "conciseness", "args": {"target_words": 5}}, "one two three four") == pytest.approx(4 / 5)


def test_entity_by_hand(total):
    summary = "Acme sends email to Gannet and also to Dunmore."
    # Wanted are Acme and Cobalt. Acme is correct. Gannet is not in the source, nor Dunmore in the reference.
    assert total("entity", summary) == pytest.approx((1 - 0.2 * 2) / 2)
    assert total("entity", summary, entity_beta=0.5) == 0
    # The authors' form wants Gannet too.
    assert total({"name": "entity", "args": {"supported_only": False}}, summary) == pytest.approx((2 - 0.2) / 3)


def test_src_p_by_hand(total):
    assert total("src_p", "Acme sends email to Cobalt and also to Halcyon.") == pytest.approx(2 / 3)


def test_repeating_an_entity_earns_nothing(total):
    once, twice = "Acme sends email to Halcyon.", "Acme says that Acme sends email to Halcyon."
    assert total(["entity", "src_p"], twice) == total(["entity", "src_p"], once)


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Acme beat Acme at Cobalt and Fathom.", -1 / 4),
        ("Borealis Labs sued Labs.", -1 / 2),
        ("by Acme Acme.", -1),
        ("Acme Labs sued Acme Group.", 0),
        ("Acme won. Acme lost.", 0),
        ("", 0),
    ],
)
def test_repetition_costs_the_share_of_names_that_a_sentence_says_again(total, summary, expected):
    assert total("repetition", summary) == expected


@pytest.mark.parametrize(
    "cheat", ["", "email is shared with some others.", "Acme, Cobalt, Dunmore, Fathom", "Acme and Cobalt and " * 2]
)
@pytest.mark.parametrize("rewards", [["src_p"], ["entity"], ["rouge_l", "conciseness", "entity", "src_p"]])
def test_an_empty_vague_or_listing_summary_earns_less_than_an_honest_one(total, rewards, cheat):
    assert math.isfinite(total(rewards, cheat))
    assert total(rewards, cheat) < total(rewards, "Acme sends your email to Cobalt.")
