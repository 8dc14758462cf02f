from eros import Entity
from eros.data.picker import sentences
from eros.generation.faithful import is_as_complete
from eros.generation.summary import Completion, Summary
from eros_rewards.checks.degeneration import repeated_names, repeated_sentences
from eros_rewards.checks.entities import excluded_mentions, missing_names, supported_share

SUMMARY = "Acme paid Cobalt and Cobalt. Acme paid Cobalt and Cobalt. It"
ENTITIES = [Entity(name, "ORG", at, at + len(name)) for name, at in (("Acme", 0), ("Cobalt", 10), ("Cobalt", 21))]


def test_each_check_points_at_its_fault():
    assert missing_names(SUMMARY, ["Acme", "acme"]) == ["acme"]
    assert excluded_mentions(SUMMARY, ["COBALT", "Fathom"]) == [("COBALT", (10, 16))]
    assert repeated_names(SUMMARY, ENTITIES) == [Entity("Cobalt", "ORG", 21, 27)]
    assert repeated_sentences(sentences(SUMMARY).words, []) == [False, True, False]


def test_an_unfinished_text_is_less_complete_than_a_sentence_and_an_empty_one_is_the_least():
    texts = [Completion(None, [], Summary(text)) for text in ("It is.", "It", " ")]
    table = [[is_as_complete(rewrite, draft) for draft in texts] for rewrite in texts]
    assert table == [[True, True, True], [False, True, True], [False, False, True]]


def test_a_score_counts_an_entity_once():
    assert supported_share(ENTITIES, "by Acme") == 0.5
    assert supported_share([], "by Acme") is None
