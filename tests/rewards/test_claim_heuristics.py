import pytest

from eros_rewards.claims.claim_heuristics import inventions, out_of_context

RULE = "We never share your address, except where a court orders it."


@pytest.mark.parametrize(
    ("claim", "sentence", "dropped"),
    [
        ("Your address is never shared.", RULE, True),
        ("Addresses aren't shared.", "Unless you ask, we do not share your address.", True),
        ("Photos are not sold.", "We do not sell photos without your prior written consent.", True),
        ("All members pay a fee.", "All members pay a fee, except students.", True),
        ("Your address is never shared unless a judge says so.", RULE, False),
        ("Your address is generally not shared.", RULE, False),
        ("A court can order your address shared.", RULE, False),
        ("Refunds are not given on sale items.", RULE, False),
        ("Your address is never shared.", "We never share your address.", False),
        ("Logs are not kept for long.", "Logs are kept for a week, unless you do not want them kept.", False),
        ("Your address is never shared.", "", False),
    ],
)
def test_a_sweeping_rule_needs_its_exception(claim, sentence, dropped):
    assert out_of_context(sentence, "", claim, sentence) == ("the source makes an exception" if dropped else None)


NAMES, LOGS = "You may give us your name.", "Our servers log each visit."
COUNTS, DELETED = "This data helps us count visitors.", "This data is deleted after a week."


@pytest.mark.parametrize(
    ("before", "claim", "moved"),
    [
        (NAMES, COUNTS, True),
        (NAMES, DELETED, True),
        ("Write to the office with questions.", COUNTS, True),
        (LOGS, COUNTS, False),
        (LOGS, DELETED, False),
        ("A record is made whenever somebody comes.", COUNTS, False),
        ("", COUNTS, False),
        (NAMES, "This is optional.", False),
    ],
)
def test_a_copied_sentence_keeps_what_it_points_to(before, claim, moved):
    document = (
        f"{NAMES} Nobody has to. {LOGS} {COUNTS} Nobody else sees them. {DELETED} Write to the office with questions."
    )
    reason = "in the source, 'This data' points to something else"
    assert out_of_context(document, before, claim, claim) == (reason if moved else None)


@pytest.mark.parametrize(
    ("lacking", "names", "values"),
    [
        (["Halcott", "Dalia Murray", "Halcott"], 2, 0),
        (["1%", "March 2021"], 0, 2),
        (["March 2020"], 1, 0),
        (["the full year 2020", "37-year-old", "Murray of Leeds", "Q2"], 0, 0),
    ],
)
def test_only_a_new_word_or_numeral_is_an_invention(lacking, names, values):
    assert inventions("Murray, 37, said in Leeds that sales grew 1.9% in 2020.", lacking) == (names, values)
