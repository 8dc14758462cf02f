from eros import Entity
from eros_rewards.checks.entities import ExcludedEntityCheck, RequestedEntityCheck, SupportedEntityCheck
from eros_rewards.checks.length import LengthCheck
from eros_rewards.checks.repetition import RepeatedSentenceCheck, repeated_names

SUMMARY = "Acme paid Cobalt and Cobalt. Acme paid Cobalt and Cobalt. It"
ENTITIES = [Entity(name, "ORG", at, at + len(name)) for name, at in (("Acme", 0), ("Cobalt", 10), ("Cobalt", 21))]


def spans(check):
    return [(finding.text, finding.start, finding.end) for finding in check(SUMMARY, ENTITIES)]


def test_each_check_points_at_its_fault():
    assert spans(SupportedEntityCheck("by Acme")) == [("Cobalt", 10, 16), ("Cobalt", 21, 27)]
    assert spans(RequestedEntityCheck(["Acme", "acme"])) == [("acme", 60, 60)]
    assert spans(ExcludedEntityCheck(["COBALT", "Fathom"])) == [("COBALT", 10, 16)]
    assert spans(repeated_names) == [("Cobalt", 21, 27)]
    assert spans(RepeatedSentenceCheck([])) == [(SUMMARY[:28], 29, 57)]
    assert [[f.kind for f in LengthCheck()(text)] for text in ("It is.", "It")] == [[], ["unfinished sentence"]]
    assert LengthCheck()(" ")[0].kind == "empty summary"


def test_a_score_counts_an_entity_once():
    assert SupportedEntityCheck("by Acme").score(SUMMARY, ENTITIES) == 0.5
    assert SupportedEntityCheck("by Acme").score("None.", []) is None
