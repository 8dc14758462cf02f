"""Unusual spaces are spaces, and sentence markers part sentences. The texts are model-written."""

import sys
import unicodedata

import pytest
import tiny

from eros import Checker
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import read_table
from eros_extraction.entity import Entity
from eros_extraction.loader import load_extractor
from eros_extraction.sentences import lines_and_sentences
from eros_extraction.speakers import turns
from eros_extraction.statements import statements
from eros_extraction.support import exact_places, shorter_name, supports
from eros_extraction.words import count_words, words
from eros_rewards.checks.degeneration import disfluency
from eros_rewards.rouge import rouge

SPACES = [*(chr(code) for code in range(33, sys.maxunicode) if unicodedata.category(chr(code)) == "Zs"), "\u200b"]
SOURCE = "The trust bought a farm. The farm will stay open."
MARKED = [
    "the trust bought a farm<q>the farm will stay open",
    "<t> the trust bought a farm </t> <t> the farm will stay open </t>",
    "<S> the trust bought a farm </S><S> the farm will stay open </S>",
    "the trust bought a farm<n>the farm will stay open",
    "the trust bought a farm [X_SEP] the farm will stay open",
    "the trust bought a farm<br />the farm will stay open",
]
SENTENCES = ["the trust bought a farm", "the farm will stay open"]


@pytest.fixture(scope="module")
def spacy_tagger():
    return load_extractor()


@pytest.mark.parametrize("space", SPACES, ids=ascii)
def test_every_tagger_finds_a_name_with_any_space(space, spacy_tagger, extractor, tmp_path):
    name = f"Borealis{space}Labs"
    text = f"she joined {name} as its director."
    (tmp_path / "plain.txt").write_text("Borealis Labs")
    (tmp_path / "unusual.txt").write_text(name)

    def by_function(texts):
        return [[(text.index("Borealis Labs"), text.index(" as its"))] for text in texts]

    for tagger in (
        spacy_tagger,
        extractor,
        by_function,
        f"terms:{tmp_path}/plain.txt",
        f"terms:{tmp_path}/unusual.txt",
    ):
        assert [entity.text for entity in load_extractor(tagger)([text])[0]] == [name]


@pytest.mark.parametrize("space", SPACES, ids=ascii)
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("Acme Labs", "We use Acme Labs."),
        ("FTC", "The Federal Trade Commission sued."),
        ("5 per cent", "It rose by 5%."),
        ("US$ 2 million", "It cost $2,000,000."),
        ("$2,000,000", "It cost US$ 2 million."),
        ("Acme Labs and Borealis Media", "Acme Labs sued. Borealis Media paid."),
    ],
)
def test_matching_takes_any_space_on_either_side(space, name, source):
    assert supports(source.replace(" ", space), Entity(name, "ORG", 0, len(name)))
    assert supports(source, Entity(name.replace(" ", space), "ORG", 0, len(name)))


def test_the_other_rules_take_a_no_break_space_too():
    assert list(exact_places("Acme Labs", "At Acme\xa0Labs.")) == [(3, 12)]
    assert shorter_name(Entity("Andy Murray", "PERSON", 0, 11), "It was Jamie\xa0Murray.") is None
    assert len(turns("Ana:\xa0Hi.\nBo:\xa0Hello.\nAna:\xa0Bye.")) == 3
    assert lines_and_sentences("Ask Ms.\xa0Smith.") == [(0, 14)]


@pytest.mark.parametrize("marked", MARKED)
def test_markers_part_claims_whose_offsets_count_in_the_given_text(marked, extractor):
    checker = Checker(tiny.by_words, extractor=extractor, threshold=0.9)
    summary = checker(SOURCE, marked)
    assert [marked[claim.start : claim.end] for claim in summary.claims] == SENTENCES
    assert summary.verdict == "supported"
    false = checker(SOURCE, marked.replace("stay open", "close"))
    assert [claim.verdict for claim in false.claims] == ["supported", "unsupported"]


@pytest.mark.parametrize("marked", MARKED)
def test_markers_are_no_words(marked):
    assert (count_words(marked), words(marked)) == (10, words(SOURCE))
    assert rouge("rouge1", marked, SOURCE) == 1
    assert rouge("rougeLsum", marked, "The farm will stay open. The trust bought a farm.") == 1


def test_a_stop_before_a_closing_marker_finishes_the_text():
    assert disfluency("<t> the farm will stay open . </t>") == 0


@pytest.mark.parametrize("marked", MARKED)
def test_a_reference_is_read_without_its_markers(marked, tmp_path):
    tiny.write_jsonl(tmp_path / "a.jsonl", [{"document": SOURCE, "summary": marked}])
    [example] = examples_of(read_table(tmp_path / "a.jsonl", Columns()), Columns(), ["summary"])
    assert example.summary == "\n\n".join(SENTENCES)


def test_a_line_break_in_a_table_cell_leaves_the_table_as_it_is():
    table = "| Who | Did |\n|---|---|\n| Acme | buy<br>sell |\n| Cobalt | rent |"
    assert statements(table)[-1].text == "Who: Cobalt; Did: rent."
