"""The real default checker, if it has been downloaded, as `.ci/run` does. The texts are model-written."""

import re

import pytest

from eros import Checker
from eros_rewards.claims.entailment import BASE_MODEL, SHIPPED, CheckerSettings

MODELS = BASE_MODEL, CheckerSettings.read(SHIPPED).sentence_encoder
pytestmark = [pytest.mark.pretrained(*MODELS), pytest.mark.xdist_group("default checker")]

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


POLICY = (
    "Quillon Mobile collects your location when you open the map. We may give usage reports to advertisers. "
    "We do not share your phone number, except with the courier who brings your order. "
    "Ferrow Bank processes payments for us. We keep invoices for 7 years, and chat logs for 90 days. "
    "We scan uploads to find malware. We read support tickets to train our staff."
)


@pytest.mark.parametrize(
    "choice",
    [
        "{Ferrow Bank/Halcott Bank} processes payments.",
        "Quillon Mobile collects your location{/ for Dalia Verhoeven}.",
        "Chat logs are kept for {90/60} days.",
        "Invoices are kept for {seven/four} years.",
        "Chat logs are kept for {90 days/7 years}.",
        "Your phone number is not shared{, except with the courier/}.",
        "Usage reports {may/will} be given to advertisers.",
        "{Quillon Mobile/Ferrow Bank} collects your location.",
    ],
)
def test_of_two_claims_that_differ_in_a_name_an_amount_or_a_qualifier_only_the_true_passes(checker, choice):
    claims = [re.sub(r"\{(.*)/(.*)\}", side, choice) for side in (r"\1", r"\2")]
    assert [summary.verdict for summary in checker([POLICY] * 2, claims)] == ["supported", "unsupported"]


def test_two_copied_sentences_fail_where_the_second_now_points_to_the_first(checker):
    source = f"{POLICY} Our servers log each visit. This data is used to count visitors."
    own, spliced = "Our servers log each visit.", "Quillon Mobile collects your location when you open the map."
    found = checker([source] * 2, [f"{first} This data is used to count visitors." for first in (own, spliced)])
    assert [summary.verdict for summary in found] == ["supported", "unsupported"]


def test_a_dropped_exception_is_the_reason(checker):
    [claim] = checker(POLICY, "Your phone number is not shared.").claims
    assert claim.reason == "the source makes an exception"


@pytest.mark.parametrize("summary", ["I don't know.", "N/A", "I'm sorry, but I can't summarize that."])
def test_no_answer_is_unverified(checker, summary):
    assert checker(SOURCE, summary).verdict == "unverified"


def test_a_line_whose_box_is_not_ticked_supports_nothing(checker):
    form = "Questionnaire for Brindle.\n\n☒ We encrypt customer data.\n\n☐ We sell customer data to advertisers."
    found = checker(form, ["Brindle encrypts customer data.", "Brindle sells customer data to advertisers."])
    assert [summary.verdict for summary in found] == ["supported", "unsupported"]


def test_the_model_cites_the_deciding_sentence_first_and_marks_the_wrong_words(checker):
    [claim] = checker(POLICY, "Chat logs are deleted after a week.").claims
    assert claim.verdict == "unsupported" and len(claim.evidence) < 3
    assert claim.evidence[0].text == "We keep invoices for 7 years, and chat logs for 90 days."
    [claim] = checker(POLICY, "Uploads are scanned to train staff.").claims
    marked = " ".join(words.text for words in claim.spans)
    assert "train staff" in marked and "Uploads" not in marked


def test_a_name_made_of_the_sources_words_fails(checker):
    source = "Mozilla makes several products. Firefox Relay hides your email address behind masks."
    found = checker(source, [f"{name} Relay hides your email address." for name in ("Firefox", "Mozilla")])
    assert [summary.verdict for summary in found] == ["supported", "unsupported"]
