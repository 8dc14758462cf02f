import pytest
import tiny

from eros import Checker
from eros_rewards.claims.faults import differing_words

SOURCE = "Google may share your email with brokers. Nothing else is said. Microsoft keeps the photos for 30 days."


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Google may share your email for $400 in Paris.", ["$400", "Paris"]),
        ("- Google **will** share your email with brokers [1].", ["will"]),
        ("Google shares old private email files with brokers.", ["old private email files"]),
        ("Microsoft may share your email with brokers.", ["Microsoft"]),
        ("Brokers may share your email with Google.", ["Brokers may share your email with Google."]),
    ],
)
def test_a_failed_claim_has_the_words_at_fault(summary, expected):
    [claim] = Checker(lambda passages, claims: [0.0] * len(claims))(SOURCE, summary).claims
    assert [words.text for words in claim.spans] == expected == [summary[w.start : w.end] for w in claim.spans]


@pytest.mark.parametrize(
    ("label", "problem"), [("contradiction", "contradicted"), ("neutral", "not_found"), ("entailment", None)]
)
def test_the_problem_is_the_models_own_label(tmp_path, extractor, label, problem):
    [claim] = Checker(tiny.save_nli(tmp_path, favoring=label), extractor=extractor)(SOURCE, "we sell it.").claims
    assert (claim.problem, bool(claim.spans)) == (problem, bool(problem))


@pytest.mark.parametrize(
    ("quote", "claim", "expected"),
    [
        ("We may share your email.", "We will share your email.", ["may"]),
        ("We keep it for 30 days.", "They keep it for 1,000 days.", ["30"]),
        ("We don't sell data, except to banks.", "We sell data.", ["don't", "except"]),
        ("Fares rise.", "Buses go.", []),
    ],
)
def test_a_quote_is_marked_where_it_differs(quote, claim, expected):
    assert [quote[start:end] for start, end in differing_words(quote, claim)] == expected
