import pytest
from hypothesis import given
from hypothesis import strategies as st

from eros_extraction.sentences import has_final_stop, sentence_spans, split_sentences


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


def test_a_blank_line_ends_a_sentence():
    assert split_sentences("Title\n\nSome text") == ["Title", "Some text"]


@given(st.text(st.characters() | st.sampled_from(' .\n"A\ud800'), max_size=80))
def test_every_character_but_white_space_is_in_one_sentence(text):
    assert "".join("".join(text[start:end].split()) for start, end in sentence_spans(text)) == "".join(text.split())


def test_a_final_stop_may_stand_before_closing_marks():
    assert all(map(has_final_stop, ["It is.", 'He said "no!"', "(Why?)", "好。", "in the U.S."]))
    assert not any(map(has_final_stop, ["", "It is", "It is. So,", "We collect:"]))
