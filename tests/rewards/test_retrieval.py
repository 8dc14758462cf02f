"""Evidence by meaning, and how a calibrated checker weighs what it finds. The texts are model-written."""

import math

import pytest
import torch

from eros_extraction.entity import Entity
from eros_rewards import builtin
from eros_rewards.claims import entailment
from eros_rewards.claims.calibration import Calibration, Scoring
from eros_rewards.claims.retrieval import PASSAGE_CHARS, Retriever, by_words
from eros_rewards.claims.scorer import ClaimScorer, Judgement
from eros_rewards.defaults import DEFAULT_REWARDS
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score

FILLER = "".join(f"Section {at} has nothing to add here.\n" for at in range(80))
MEANINGS = [("erase", "deleted"), ("sell", "sold")]


def encode(texts):
    return torch.tensor([[float(any(word in text for word in words)) for words in MEANINGS] for text in texts])


def retrieve(document, claim):
    [found] = Retriever(encode)([(document, claim)])
    return found


def test_a_paraphrase_with_no_word_in_common_is_found():
    document, claim = f"{FILLER}We erase old pictures.\n{FILLER}", "Photos get deleted."
    found = retrieve(document, claim)
    assert found.nearest == "We erase old pictures." and found.nearest not in by_words([(document, claim)])[0].passage
    assert found.nearest in found.passage and sum(end - start for start, end in found.spans) <= PASSAGE_CHARS


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("We sell maps. However, not in winter. Hours vary.", "We sell maps. However, not in winter."),
        ("Members may not:\n- copy keys\n- sell maps\n- smoke", "Members may not: - sell maps"),
        ("Do you sell maps? Never. Hours vary.", "Do you sell maps? Never."),
        ("Read this:\nHours vary. We sell maps. Dogs may enter.", "We sell maps."),
    ],
)
def test_a_sentence_keeps_what_it_cannot_be_read_without(text, nearest):
    found = retrieve(f"{FILLER}\n{text}\n\n{FILLER}", "Maps are sold.")
    assert found.nearest == nearest and all(word in found.passage for word in nearest.split())


@pytest.mark.parametrize("speakers", [("Ana", "Bo"), ("#Person1#", "#Person2#"), ("project manager", "marketing")])
def test_a_sentence_from_within_a_turn_gets_its_speaker(speakers):
    document = "{0}: Hello there.\n{1}: Good morning. I sell maps.\n{0}: Good.".format(*speakers)
    found = retrieve(document, "Maps are sold.")
    assert found.nearest == f"{speakers[1]}: I sell maps." and found.passage == " ".join(document.split())


def test_the_claim_rewards_of_a_step_embed_each_claim_once_and_all_together(monkeypatch):
    embedded, scored = [], []
    retriever = Retriever(lambda texts: embedded.append(list(texts)) or encode(texts))
    checker = ClaimScorer(lambda passages, claims: [0.75] * len(claims), Scoring(), {"en"}, retrieve=retriever)
    monkeypatch.setattr(
        entailment, "load_claim_scorer", lambda *_, quick: lambda rows: scored.extend(rows) or checker(rows)
    )
    monkeypatch.setattr(builtin, "_default_scorers", {})
    samples = ["Maps are sold. Photos get deleted.", "Maps are sold."]
    inputs = {"prompts": ["We sell maps."] * 2, "completions": samples, "references": samples}
    inputs |= {f"{name}_entities": [[], []] for name in ("source", "reference", "completion")}
    values = score(load_rewards([*DEFAULT_REWARDS, "claims", "full_claims"]), inputs, ["row 1", "row 2"]).by_name
    assert values["claims"] == values["full_claims"] == [0.75, 0.75]
    assert embedded == [["Maps are sold.", "Photos get deleted."], ["We sell maps."]]
    assert [summary for _, summary, _ in scored] == samples


def test_a_document_without_a_sentence_gives_nothing():
    assert retrieve(" ", "Maps are sold.") == ([], "", "")


@pytest.mark.parametrize(
    ("summary", "name_penalty", "log_odds", "problem"),
    [
        ("Maps are sold.", None, 1 + 0.5 * math.log(9), None),
        ("Maps are sold by Acme.", None, 1 + 0.5 * math.log(9) - 1.5, None),
        ("Maps are sold by Acme.", 1.5, 1 + 0.5 * math.log(9) - 1.5, None),
        ("Maps are sold for $40.", None, 1 + 0.5 * math.log(9) - 4, "not_found"),
        ("Maps are never sold.", None, 1 + 0.5 * math.log(9) - 3 * 0.8, "contradicted"),
    ],
)
def test_a_score_by_hand(summary, name_penalty, log_odds, problem):
    def entails(passages, claims):
        alone = [p == "We sell maps." and "never" in c for p, c in zip(passages, claims, strict=True)]
        return [Judgement(0.1, 0.8) if contradicts else Judgement(0.9) for contradicts in alone]

    calibration = Calibration(bias=1, passage=0.5, contradiction=3, names=1.5, values=4)
    scoring = Scoring(name_penalty=name_penalty, calibration=calibration)
    scorer = ClaimScorer(entails, scoring, {"en"}, retrieve=Retriever(encode))
    entities = [Entity("Acme", "ORG", 17, 21)] * ("Acme" in summary)
    [[claim]] = scorer([("Hours vary. We sell maps.", summary, entities)])
    assert (claim.score, claim.problem) == (pytest.approx(1 / (1 + math.exp(-log_odds))), problem)


def test_a_stored_checker_that_weighs_short_conversations_still_does():
    scorer = ClaimScorer(lambda *texts: [0.5], Scoring(calibration=Calibration(chat=math.log(3))), {"en"})
    chat = "Ada: Lunch?\nBo: At one.\nAda: Fine.\n"
    scores = [scorer([(text, "Lunch is soon.", [])])[0][0].score for text in (chat, chat * 100, "Lunch is at one.")]
    assert scores == pytest.approx([0.25, 0.5, 0.5])


RELAY = "Mozilla makes Firefox Relay. We keep records for 90 days. Two offices are in France."


@pytest.mark.parametrize(
    ("summary", "text", "label", "fails"),
    [
        ("We make Mozilla Relay.", "Mozilla Relay", "ORG", True),
        ("Halcott makes it.", "Halcott", "ORG", True),
        ("We keep records for 60 days.", "60 days", "DATE", True),
        ("We make Firefox Relay.", "Firefox Relay", "ORG", False),
        ("**Data Retention:** We keep records.", "Data Retention", "ORG", False),
        ("Three places are named.", "Three", "CARDINAL", False),
    ],
)
def test_an_invented_name_or_number_fails_however_sure_the_model_is(summary, text, label, fails):
    row = RELAY, summary, [Entity(text, label, summary.index(text), summary.index(text) + len(text))]
    calibration = Calibration(names=0.5, values=3)
    for fail_inventions in (True, False):
        scoring = Scoring(calibration=calibration, fail_inventions=fail_inventions)
        scorer = ClaimScorer(lambda *texts: [1.0], scoring, {"en"})
        [[claim]] = scorer([row])
        assert (claim.verdict == "unsupported") == (fails and fail_inventions)


def marks(text, levels):
    found = bytearray(len(text))
    for words, level in levels.items():
        if (start := text.find(words)) >= 0:
            found[start : start + len(words)] = [level] * len(words)
    return bytes(found)


@pytest.mark.parametrize(("alone", "problem"), [(0.9, "contradicted"), (0.1, "not_found")])
def test_marks_give_the_citations_and_the_wrong_words_and_the_first_citation_must_contradict(alone, problem):
    source = "The minimum age is posted.\nUsers must be  13. Hours vary. Ask a parent."
    cited = {"Ask a parent.": 190, "Users must be 13.": 240, "Hours vary.": 30}

    def entails(passages, claims):
        against = alone if passages == ["Users must be 13."] else 0.9
        return [Judgement(0.05, against, marks(passages[0], cited), marks(claims[0], {"Rule": 90, "adult": 200}))]

    summary = "| Rule | Value |\n|---|---|\n| Minimum age | **adult** |"
    [[claim]] = ClaimScorer(entails, Scoring(), {"en"}, retrieve=Retriever(encode))([(source, summary, [])])
    assert [quote.text for quote in claim.evidence] == ["Users must be  13.", "Ask a parent."]
    assert ([words.text for words in claim.spans], claim.problem) == (["adult"], problem)


def test_a_score_does_not_depend_on_what_was_checked_before():
    def entails(passages, claims):
        return [Judgement(0.3, 0.6, marks(passages[0], {"We sell maps.": 200}), bytes(len(claims[0])))]

    scorer = ClaimScorer(entails, Scoring(calibration=Calibration(contradiction=1)), {"en"}, retrieve=Retriever(encode))
    row = "Hours vary. We sell maps.", "Maps are free.", []
    assert [scorer([row])[0][0].score for _ in range(2)] == pytest.approx([0.3, 0.3])


def cited_for(source, summary, levels):
    def entails(passages, claims):
        return [Judgement(0.9, 0.0, marks(passages[0], levels), bytes(len(claims[0])))]

    [[claim]] = ClaimScorer(entails, Scoring(), {"en"}, retrieve=Retriever(encode))([(source, summary, [])])
    assert all(quote.text == source[quote.start : quote.end] for quote in claim.evidence)
    return [quote.text for quote in claim.evidence]


def test_a_weakly_marked_sentence_is_cited_only_if_it_adds_a_word_of_the_claim():
    levels = {"The Robins hired a coach.": 250, "The coach is glad.": 150, "Swindon play on.": 40, "Williams left.": 5}
    cited = cited_for(" ".join(levels), "Swindon hired Williams as coach.", levels)
    assert cited == ["The Robins hired a coach.", "Swindon play on."]


def test_a_citation_of_a_transcript_says_who_spoke():
    source = "Ana: Hello there.\nBo: Hi. I can drive. I have a van.\nAna: Good."
    cited = cited_for(source, "Bo can drive a van.", {"I can drive.": 250, "I have a van.": 200})
    assert cited == ["Bo: Hi. I can drive. I have a van."]


@pytest.mark.parametrize(
    ("name", "label", "mark", "verdict"),
    [
        ("Service Provider", "ORG", 5, "supported"),
        ("Service Provider", "ORG", 40, "unsupported"),
        ("Mozilla Relay", "ORG", 0, "unsupported"),
        ("Ana Verhoeven", "PERSON", 0, "unsupported"),
    ],
)
def test_a_role_that_the_model_clears_is_no_invented_name(name, label, mark, verdict):
    def entails(passages, claims):
        return [Judgement(0.99, 0.0, bytes([200] * len(passages[0])), marks(claims[0], {name: mark}))]

    scorer = ClaimScorer(entails, Scoring(calibration=Calibration(names=1), fail_inventions=True), {"en"})
    [[claim]] = scorer([(RELAY, f"{name} keeps records.", [Entity(name, label, 0, len(name))])])
    assert claim.verdict == verdict


@pytest.mark.parametrize(
    ("text", "claim", "passage"),
    [
        ("We sell maps. However, not in winter.", "We sell maps.", "We sell maps. However, not in winter."),
        ("Members may not:\n- sell maps\n- copy keys", "Members sell maps.", "Members may not: - sell maps"),
        ("We sell maps.", "We sell globes.", None),
        ("Ana: Hello.\nBo: I sell maps.\nAna: Good.", "Bo sells maps.", None),
    ],
)
def test_for_rewards_a_claim_that_quotes_is_checked_against_the_quoted_sentences(text, claim, passage):
    document = text if text.startswith("Ana") else f"{FILLER}\n{text}\n\n{FILLER}"
    [quick] = Retriever(encode, quick=True)([(document, claim)])
    assert quick.passage == (passage or retrieve(document, claim).passage)
    assert retrieve(document, claim).passage != passage
