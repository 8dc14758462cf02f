import pytest

from eros.evaluation.metrics import aggregate, score_row
from eros_extraction.loader import load_extractor


@pytest.fixture
def scores(extractor):
    tag = load_extractor(extractor)

    def run(summary, document, reference, matching="text"):
        return score_row(*((text, tag([text])[0]) for text in (summary, document, reference)), matching)

    return run


def test_entity_scores_by_hand(scores):
    row = scores("Acme pays Cobalt, Fathom, Gannet and Acme", "Acme, Cobalt, Fathom", "Acme pays Halcyon")
    assert (row["src_p"], row["sum_p"], row["sum_r"]) == (75, 25, 50)
    assert row["sum_f"] == pytest.approx(100 / 3)
    assert (row["entities_per_summary"], row["words_per_summary"]) == (4, 7)


def test_a_name_that_the_tagger_missed_in_the_source_counts_by_text_but_not_by_sets(scores):
    texts = "Acme pays", "we are acme", "Acme pays"
    assert (scores(*texts)["src_p"], scores(*texts, "sets")["src_p"]) == (100, 0)


def test_a_summary_without_entities_is_left_out_of_src_p_and_counted(scores):
    means = aggregate([scores(summary, "Acme", "Acme") for summary in ("Acme, Cobalt", "nobody", "")])
    assert (means["rows"], means["src_p"], means["rows_without_entities"], means["empty_summaries"]) == (3, 50, 2, 1)
    assert means["sum_r"] == pytest.approx(100 / 3)
