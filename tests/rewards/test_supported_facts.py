import pytest

from eros_rewards.builtin import SupportedFacts
from eros_rewards.checks.degeneration import find_hedge

FRUITS = "apples pears plums figs dates limes melons grapes peaches cherries".split()
SOURCE = " ".join(f"We sell {fruit}." for fruit in FRUITS)


def value(summary, reference=SOURCE):
    reward = SupportedFacts(lambda passages, claims: [float("never" not in claim) for claim in claims])
    return reward([SOURCE], [summary], [reference], [[]])[0]


def test_each_true_claim_is_paid_for_what_it_adds_and_a_repeat_for_nothing():
    assert value(SOURCE) == pytest.approx(1)
    assert value("We sell apples.") == value("We sell apples. We sell apples.") == pytest.approx(2 / 11)
    assert value("We sell pears.", reference="They grow apples.") == value("") == 0


def test_one_false_claim_in_ten_costs_little_and_the_cost_falls_on_that_claim():
    false = "We never sell figs."
    summary = SOURCE.replace("We sell figs.", false)
    assert value(summary) == pytest.approx(10 / 11 - 0.15)
    start = summary.index(false)
    assert {start < end <= start + len(false) for end, part in value(summary).parts if part} == {True}


def test_a_hedge_earns_no_more_than_a_false_claim():
    assert value("They talk about apples.", "We sell apples.") == value("We never sell.", "We sell apples.") == -1.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A and B are talking about the trip.", "talking about"),
        ("Ann talks with her old friend about work.", "talks with her old friend about"),
        ("They discuss the plan.", "discuss"),
        ("#Person1# asks #Person2# about the warranty.", "asks #Person2# about"),
        ("Ann told her boss about work.", "told her boss about"),
        ("Ann asks Bo to think about it.", None),
        ("Ann tells Bo that the trip is off.", None),
        ("The board spoke of the merger.", None),
    ],
)
def test_a_hedge_reports_a_talk_in_words_that_the_source_lacks(text, words):
    found = find_hedge(text, "The board spoke of the merger on Monday.")
    assert (found and text[slice(*found)]) == words
