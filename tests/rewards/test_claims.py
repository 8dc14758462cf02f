import json
import math

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

from eros import Checker, ErosError
from eros_rewards.checks.density import density
from eros_rewards.claims import entailment
from eros_rewards.claims.entailment import load_entailment_model
from eros_rewards.claims.evidence import PASSAGE_CHARS, EvidenceIndex
from eros_rewards.claims.scorer import supported_part

FILLER = "".join(f"Section {at} has nothing to add here. " for at in range(2000))
SOURCE = f"Google collects your email address. {FILLER}Google sells your address to brokers for £400. {FILLER}"


@pytest.fixture(scope="module")
def checker():
    return Checker(tiny.by_words)


def asked(summary, document=SOURCE):
    seen = []
    Checker(lambda passages, claims: seen.extend(claims) or [1.0] * len(claims))(document, summary)
    return seen


def test_each_claim_gets_a_verdict_and_its_passage_from_anywhere_in_a_long_document(checker):
    summary = checker(SOURCE, "Google sells your address.  Google deletes old photos quickly.")
    true, false = summary.claims
    assert (true.verdict, true.score, true.reason, true.start, true.end) == ("supported", 1, None, 0, 26)
    assert true.evidence[0].text == "Google sells your address to brokers for £400."
    assert (false.verdict, false.text) == ("unsupported", summary[false.start : false.end])
    assert (summary.verdict, summary.score) == ("unsupported", false.score) == ("unsupported", pytest.approx(0.04))


@pytest.mark.parametrize(
    ("summary", "lacking"),
    [
        ("Google sells it for $400.", "$400"),
        ("Google pays £400 million.", "£400 million"),
        ("Microsoft pays.", "Microsoft"),
    ],
)
def test_an_entity_or_a_value_that_the_source_lacks_overrules_the_model(summary, lacking):
    [claim] = Checker(lambda passages, claims: [1.0] * len(claims))(SOURCE, summary).claims
    assert (claim.verdict, claim.score, claim.reason) == ("unsupported", 0.25, f"the source lacks {lacking!r}")


def test_summaries_that_share_their_weakest_claim_are_ranked_by_the_others():
    scores = {"We pay.": 0.6, "We sell.": 0.9, "We buy.": 0.7}
    checker = Checker(lambda passages, claims: [scores[claim] for claim in claims])
    alone, better, worse = (s.score for s in checker(SOURCE, ["We pay.", "We pay. We sell.", "We buy. We pay."]))
    assert 0.6 == alone > better > worse > 0.6 - 1e-6


def test_a_checker_with_a_name_penalty_weighs_a_lacking_name_and_still_fails_a_lacking_value(tmp_path):
    model = load_entailment_model(tiny.save_nli(tmp_path / "nli"))
    found = {}
    for penalty in (None, 0.0, 1.0):
        model.settings.name_penalty = penalty
        model.save(tmp_path / "nli", model.backbone)
        checker = Checker(tmp_path / "nli")
        checker.scorer.entails = lambda passages, claims: [0.8] * len(claims)
        found[penalty] = [s.claims[0] for s in checker(SOURCE, ["Microsoft pays.", "Google sells it for $400."])]
    assert [name.score for name, _ in found.values()] == pytest.approx([0.2, 0.8, 4 / (4 + math.e)])
    assert [claim.verdict for claim in found[1.0]] == ["supported", "unsupported"]
    assert found[1.0][0].reason == "the source lacks 'Microsoft'"


def test_a_value_is_checked_even_if_the_extractor_knows_none():
    [claim] = Checker(tiny.by_words, extractor=lambda texts: [[] for _ in texts])(SOURCE, "It costs $400.").claims
    assert claim.reason == "the source lacks '$400'"


@pytest.mark.parametrize(
    ("summary", "last"),
    [
        ("Google collects email. It sells it.", "Google sells it."),
        ("Google collects email. It sells it. Its buyers are brokers.", "Google's buyers are brokers."),
        ("Barack Obama visited Google. He spoke.", "Barack Obama spoke."),
        ("The brokers pay Google. They resell it.", "The brokers pay Google. They resell it."),
        ("Google's shop pays. It resells it.", "Google's shop pays. It resells it."),
        ("Google sells it. This is legal.", "Google sells it. This is legal."),
        ("It sells it.", "It sells it."),
    ],
)
def test_a_pronoun_is_checked_with_what_it_refers_to(summary, last):
    assert asked(summary)[-1] == last


def test_list_items_are_claims_of_their_own_and_a_wrapped_line_is_not():
    assert asked("Google collects:\n- your email\n- your\naddress\n\n---") == [
        "Google collects: your email",
        "Google collects: your address",
    ]


def test_an_entity_of_a_lead_in_counts_for_each_bullet_and_one_of_a_preamble_or_a_mark_for_none():
    checker = Checker(lambda passages, claims: [1.0] * len(claims))
    summary = checker(SOURCE, "Here are 7 key points from Paris:\n\n77. Google collects email [88].\n78. It sells it.")
    assert (summary.verdict, [entity.text for entity in summary.entities]) == ("supported", ["Google"])
    claims = checker(SOURCE, "Microsoft collects:\n- your email\n- your address").claims
    assert [claim.reason for claim in claims] == ["the source lacks 'Microsoft'"] * 2


@pytest.mark.parametrize("summary", ["I don't know.", "N/A", "We pay. I'm sorry, but I cannot summarize the rest."])
def test_a_refusal_is_never_supported(summary):
    result = Checker(lambda passages, claims: [1.0] * len(claims))(SOURCE, summary)
    assert (result.verdict, result.claims[-1].reason) == ("unverified", "it is no answer")


def test_what_is_said_to_be_unmentioned_is_looked_for_in_the_whole_document():
    def knows_a_synonym(passages, claims):
        return [
            float("brokers" in p and c == "This text mentions resellers.")
            for p, c in zip(passages, claims, strict=True)
        ]

    topics = "Microsoft", "resellers", "any data on brokers"
    found = Checker(knows_a_synonym)(SOURCE, [f"The policy does not mention {topic}." for topic in topics])
    assert [summary.verdict for summary in found] == ["supported", "unsupported", "unsupported"]
    assert found[0].entities == []
    assert found[2].claims[0].evidence[0].text == "Google sells your address to brokers for £400."


@pytest.mark.parametrize(
    ("summary", "left"),
    [
        ("We pay. We lie. We sell.", "We pay. We sell."),
        ("We pay. We lie. We lie [2].\nWe sell.", "We pay.\nWe sell."),
        ("## Terms\n\nWe do not:\n1. lie\n2. pay\n3. lie", "## Terms\n\nWe do not:\n2. pay"),
        ("- We lie. We pay.\n- We lie. We lie.\n- We sell.", "- We pay.\n- We sell."),
        ("| Who | Does |\n|---|---|\n| We | lie |\n| We | pay |", "| Who | Does |\n|---|---|\n| We | pay |"),
        ("Here is a summary:\n\nWe lie.", ""),
    ],
)
def test_dropping_failed_claims_keeps_the_structure_around_the_others(summary, left):
    checker = Checker(lambda passages, claims: [float("lie" not in claim) for claim in claims])
    assert supported_part(summary, checker(SOURCE, summary).claims) == left


@pytest.mark.parametrize(
    ("document", "summary"),
    [
        ("我们收集您的电子邮件地址，并且不会出售。", "我们收集您的电子邮件地址。"),
        ("Wir verkaufen keine Daten an unsere Partner.", "We sell no data."),
        ("We sell no data to anyone.", "Nous ne vendons jamais vos données personnelles."),
        ("We sell no data to anyone.", " "),
    ],
)
def test_another_language_or_an_empty_summary_is_unverified_with_a_warning(document, summary, caplog):
    result = Checker(lambda passages, claims: [1.0] * len(claims))(document, summary)
    assert (result.verdict, result.score) == ("unverified", 0) and "cannot be verified" in caplog.text


def test_a_language_can_be_named_if_the_extractor_knows_it():
    text = "Wir verkaufen keine Daten an unsere Partner."
    assert Checker(tiny.by_words, languages=["de"], extractor=lambda texts: [[] for _ in texts])(text, text).score == 1
    with pytest.raises(ErosError, match="does not know 'de'"):
        Checker(tiny.by_words, languages=["de"])


def test_a_passage_and_claim_are_scored_once_for_all_candidates():
    calls = []
    checker = Checker(lambda passages, claims: calls.append(claims) or [1.0] * len(claims))
    checker(SOURCE, ["We pay. We sell.", "We pay. We buy."]), checker(SOURCE, "We buy.")
    assert calls == [["We pay.", "We sell.", "We buy."]]


@given(
    st.lists(st.sampled_from(["We", " sell", " data", ". ", "\n", "\n\n", "🙂", " é", "x" * 300, ", "]), max_size=60)
)
def test_evidence_is_within_its_budget_and_never_overlaps(parts):
    document = "".join(parts)
    spans = sorted(EvidenceIndex(document).search("We sell data."))
    assert sum(end - start for start, end in spans) <= PASSAGE_CHARS and bool(spans) == bool(document.strip())
    assert [edge for span in spans for edge in span] == sorted(edge for span in spans for edge in span)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, c: [], "returned \\[\\] for 1 claims"),
        (lambda p, c: [7], "0 to 1"),
        (lambda p, c: 1 / 0, "raised Zero"),
    ],
)
def test_a_broken_checker_is_named(function, message):
    with pytest.raises(ErosError, match=message):
        Checker(function)("We pay.", "We pay.")


@pytest.mark.parametrize("labels", [("ENTAILMENT", "neutral", "contradiction"), ("contradiction", "entailment")])
def test_an_nli_model_gives_its_own_probability_of_entailment_in_any_batch(tmp_path, labels):
    model = load_entailment_model(tiny.save_nli(tmp_path, labels))
    passages, claims = ["Acme collects your email every day.", "no."], ["Acme shares.", "Cobalt shares email."]
    words, own = AutoTokenizer.from_pretrained(tmp_path), AutoModelForSequenceClassification.from_pretrained(tmp_path)
    at = [label.lower() for label in labels].index("entailment")
    expected = own(**words(passages, claims, return_tensors="pt", padding=True)).logits.softmax(1)[:, at].tolist()
    assert tiny.probabilities(model, passages, claims) == pytest.approx(expected, abs=1e-5)


def test_minichecks_two_kinds_of_model_are_asked_as_they_were_trained(tmp_path):
    tiny.save_nli(tmp_path / "roberta", ("LABEL_0", "LABEL_1"))
    words = AutoTokenizer.from_pretrained(tmp_path / "roberta")
    logits = AutoModelForSequenceClassification.from_pretrained(tmp_path / "roberta")(
        **words("we pay</s>Acme pays", return_tensors="pt")
    ).logits
    found = tiny.probabilities(load_entailment_model(f"minicheck:{tmp_path / 'roberta'}"), ["we pay"], ["Acme pays"])
    assert found == pytest.approx([logits.softmax(1)[0, 1].item()], abs=1e-5)

    t5 = tiny.save_model(tmp_path / "t5", "t5")
    (model := AutoModelForSeq2SeqLM.from_pretrained(t5)).resize_token_embeddings(210)
    model.save_pretrained(t5)
    inputs = AutoTokenizer.from_pretrained(t5)("predict: we pay</s>Acme pays", return_tensors="pt")
    logits = model(**inputs, decoder_input_ids=torch.zeros(1, 1, dtype=torch.long)).logits[0, 0, [3, 209]]
    found = tiny.probabilities(load_entailment_model(f"minicheck:{t5}"), ["we pay"], ["Acme pays"])
    assert found == pytest.approx([logits.softmax(0)[1].item()], abs=1e-5)


def test_a_passage_too_long_for_the_model_is_read_in_parts_and_a_special_token_stays_text(tmp_path):
    model = load_entailment_model(tiny.save_nli(tmp_path))
    parts = model.tokenize("§ " * 400 + "Acme", "a </s> b")
    assert len(parts) > 1 and all(len(part["input_ids"]) <= 510 and part["input_ids"].count(2) == 3 for part in parts)
    assert "Acme" in model.tokenizer.decode(parts[-1]["input_ids"])


def test_a_model_that_is_no_checker_is_refused(tmp_path):
    with pytest.raises(ErosError, match="its labels are good, bad, so it is no nli model"):
        load_entailment_model(tiny.save_nli(tmp_path, ("good", "bad")))
    with pytest.raises(ErosError, match="Write nli:NAME, minicheck:NAME"):
        load_entailment_model(str(tmp_path))
    (tmp_path / "checker.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ErosError, match="format 99 is newer"):
        load_entailment_model(str(tmp_path))


def test_density_by_hand():
    # The runs are "we sell your" and "data": (9 + 1) / 5.
    assert density("We sell your old data", "we sell it, and we sell your name and data") == 2
    assert (density("a b c", "a b c"), density("x", "a"), density("", "a")) == (3, 0, None)


def test_the_default_adapter_is_read_on_the_cpu_where_peft_would_take_a_gpu(tmp_path, monkeypatch):
    base = tiny.save_nli(tmp_path / "base").removeprefix("nli:")
    monkeypatch.setattr(entailment, "BASE_MODEL", base)
    monkeypatch.setattr(entailment, "SHIPPED", tiny.save_shipped(tmp_path / "shipped", base, "encoder"))
    monkeypatch.setattr("peft.peft_model.infer_device", lambda: pytest.fail("peft chose the device"))
    merged = load_entailment_model(None).backbone.state_dict()
    plain = load_entailment_model(f"nli:{base}").backbone.state_dict()
    changed = {name.split(".")[-2] for name in plain if not torch.equal(plain[name], merged[name])}
    assert changed == {"value"}
