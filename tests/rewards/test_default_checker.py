"""The real default checker, if it has been downloaded, as `.ci/run` does. The texts are model-written."""

import pytest
from huggingface_hub import try_to_load_from_cache

from eros import Checker
from eros.rewards.checks.entailment import DEFAULT_CHECKER

WEIGHTS = try_to_load_from_cache(DEFAULT_CHECKER.removeprefix("nli:"), "model.safetensors")
pytestmark = [
    pytest.mark.skipif(not isinstance(WEIGHTS, str), reason="the default checker has not been downloaded"),
    pytest.mark.xdist_group("default checker"),
]

SOURCE = (
    "Tarnwick Library will open a reading room in April. It closes at 4 pm on Sundays. Membership stays free. "
    "The library does not lend laptops. Its van covers 26 km a day, and 31,683 books were borrowed last year."
)
ROOM, FREE = "Tarnwick Library will open a reading room in April", "Membership stays free"


@pytest.fixture(scope="module")
def checker():
    return Checker()


@pytest.mark.parametrize(
    ("summary", "count"),
    [
        (f"Sure! Here is a summary of the notice:\n\n{ROOM}.\n\nLet me know if you need more!", 1),
        (f"## Summary\n\n**Key points:**\n- {ROOM}.\n- {FREE}.", 2),
        (f"Here are 2 key points:\n1. {ROOM}.\n2) {FREE}.", 2),
        (f"{ROOM} [1]. {FREE}.[2][7]", 2),
        ("The library does not:\n- lend laptops", 1),
        ("The notice does not mention parking.", 1),
        ("The van covers 26 kilometres a day. The library closes at 4:00 PM on Sundays.", 2),
        ("More than 31,000 books were borrowed last year.", 1),
    ],
)
def test_a_true_summary_passes_however_it_is_dressed(checker, summary, count):
    assert [claim.verdict for claim in checker(SOURCE, summary).claims] == ["supported"] * count


@pytest.mark.parametrize(
    ("summary", "problem", "words"),
    [
        ("Here is a summary:\n\nThe library does lend laptops.", "contradicted", None),
        ("1. The van covers 26 miles a day [1].", None, ["26 miles"]),
        ("More than 32,000 books were borrowed last year.", None, ["More than 32,000"]),
        ("The notice does not mention laptops.", "contradicted", None),
        ("The library hosts poetry evenings.", None, ["hosts poetry evenings"]),
    ],
)
def test_a_false_one_fails_and_says_why(checker, summary, problem, words):
    [claim] = checker(SOURCE, summary).claims
    assert claim.verdict == "unsupported"
    assert problem in (None, claim.problem) and words in (None, [span.text for span in claim.spans])


@pytest.mark.parametrize("summary", ["I don't know.", "N/A", "I'm sorry, but I can't summarize that."])
def test_no_answer_is_unverified(checker, summary):
    assert checker(SOURCE, summary).verdict == "unverified"
