import calendar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eros_extraction.entity import Entity
from eros_extraction.sentences import has_final_stop, sentence_spans, split_sentences
from eros_extraction.support import supports


@pytest.mark.parametrize(
    "sentences",
    [
        ["Capt. Smith met J. K. Rowling in St. Louis.", "He moved to the U.S.", "He left on Jan. 5."],
        ["We keep it (e.g. at Iron.io).", "Why?"],
        ["it is kept .", "we delete it ."],
        ["🙂 Hé said “no.”", "Acme Inc. sells it."],
        ["我们收集数据。", "你好！"],
        ["A wrapped\nline goes on."],
    ],
)
def test_splits_at_stops_and_not_at_abbreviations(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    "word",
    [
        *calendar.month_name[1:],
        *calendar.month_abbr[1:],
        *"Sept may no No me art Art ill miss con ore arc fed Fed fig exec rep reps ref etc OK ID Ken Al HR LA".split(),
        "usa.gov",
        "5 m",
        "10 min",
    ],
)
@pytest.mark.parametrize("following", ["Tenants must leave.", "NASA agrees.", '"Leave," he said.'])
def test_a_month_or_an_ordinary_word_ends_its_sentence(word, following):
    assert split_sentences(f"It ends in {word}. {following}") == [f"It ends in {word}.", following]


@pytest.mark.parametrize(
    "sentences",
    [
        ["It ends in May.", "20 tenants must leave."],
        ["it ends in may .", "tenants said no .", "they left ."],
        ["It is No. 5 in Fig. 2 and Art. IV, of Sept. 3 and May. 4, 2020."],
        ["Miss. Day met Rep. Ames and DR. Bell of Peoria, Ill. on Monday."],
        ["We keep names, dates, etc. for a year."],
        ['"It ends in May. Tenants must leave," he said.'],
    ],
)
def test_what_follows_decides_whether_such_a_word_is_an_abbreviation(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize("month", ["May", "June", "December"])
def test_no_date_runs_into_the_next_sentence(month):
    source = f"It ends in {month}. 20 tenants must leave."
    assert supports(source, Entity("20 tenants", "CARDINAL", 0, 10))
    assert not supports(source, Entity(f"{month} 20", "DATE", 0, 6))
    assert supports(f"It ends on {month}. 20, 2020.", Entity(f"{month} 20", "DATE", 0, 6))


def test_a_blank_line_ends_a_sentence():
    assert split_sentences("Title\n\nSome text") == ["Title", "Some text"]


@given(st.text(st.characters() | st.sampled_from(' .\n"A\ud800'), max_size=80))
def test_every_character_but_white_space_is_in_one_sentence(text):
    assert "".join("".join(text[start:end].split()) for start, end in sentence_spans(text)) == "".join(text.split())


def test_a_final_stop_may_stand_before_closing_marks():
    assert all(map(has_final_stop, ["It is.", 'He said "no!"', "(Why?)", "好。", "in the U.S."]))
    assert not any(map(has_final_stop, ["", "It is", "It is. So,", "We collect:"]))
