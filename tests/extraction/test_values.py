"""Amounts, numbers and dates are matched as values, and a name only where it means the same."""

import json

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from eros import Entity, supports
from eros_extraction.support import locate, widen_to_values


def entity(text, label="X"):
    return Entity(text, label, 0, len(text))


@pytest.mark.parametrize(
    "forms",
    [
        ["$1.8 bln", "$1.8 billion", "$1.8bn", "USD 1,800 million", "1.8 billion dollars", "US$1,800,000,000"],
        ["£2m", "£2,000,000", "two million pounds", "GBP 2 million", "£2.0 million"],
        ["€25", "€25.00", "25 euros", "25 €", "EUR 25", "twenty-five euros"],
        ["105", "one hundred and five", "a hundred and five", "One Hundred Five"],
        ["500,000", "half a million", "500 thousand", "five hundred thousand", "500k", "0.5 million"],
        ["5%", "5 per cent", "five percent", "5.0 %"],
        ["-3%", "minus 3 percent", "−3%"],
        ["21st", "twenty-first"],
        ["14 March 2025", "March 14, 2025", "2025-03-14", "14/03/2025", "3/14/2025", "the 14th of March, 2025"],
        ["Sept. 9, 2024", "September 9th, 2024", "9 Sep 2024", "09-Sep-2024", "september 9 , 2024"],
        ["18 km", "18 kilometres", "18km", "eighteen kilometers"],
        ["5 kg", "5 kilos", "five kilograms"],
        ["4 pm", "4:00 PM", "4pm", "4.00pm", "4 p.m.", "16:00"],
        ["9:30 am", "9.30am", "9:30 a.m."],
        ["São Paulo", "Sao Paulo", "Sa\u0303o Paulo"],
        ["Łódź", "Lodz"],
    ],
)
def test_each_way_to_write_a_value_supports_the_others(forms):
    assert [(a, b) for a in forms for b in forms if not supports(f"It was {a}, they said.", entity(b))] == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("It is due on 14 March 2025.", "March 14"),
        ("It is due on March 14, 2025.", "March 2025"),
        ("It is due on 2025-03-14.", "2025"),
        ("It is due on 03/04/2025.", "3 April 2025"),
        ("It costs £5-10m.", "£5 million"),
        ("It costs £5-10m.", "£10m"),
        ("It rose by 5 to 10%.", "5%"),
        ("They ran the 100m.", "100m"),
        ("It has 2m users.", "2 million"),
        ("They won 3-1.", "3-1"),
        ("It weighs 8 pounds.", "8 lbs"),
        ("At least 40 came.", "more than 40"),
        ("More than 40 came.", "40"),
        ("They paid £400.", "400"),
        ("Sudan borders South Sudan.", "Sudan"),
        ("It opens in May.", "May"),
        ("it opens in may and june .", "May"),
    ],
)
def test_supported(source, name):
    assert supports(source, entity(name))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("They paid £400.", "$400"),
        ("It has 300 staff.", "$300"),
        ("It is 18 km long.", "18 miles"),
        ("It opens at 4 pm.", "4:00 AM"),
        ("It opens at 4:30 pm.", "4 pm"),
        ("It paid $50 million.", "$50"),
        ("It paid $50 million.", "$50 billion"),
        ("It paid $50.", "$50 million"),
        ("It hurt twenty-five people.", "five"),
        ("It hurt two hundred people.", "two"),
        ("It has half a million.", "a million"),
        ("It rose by 30%.", "30"),
        ("It rose by 30.", "30%"),
        ("It was -5 outside.", "5"),
        ("It was 5 outside.", "-5"),
        ("Fewer than 40 came.", "more than 40"),
        ("It costs over £40.", "less than £40"),
        ("No more than 40 came.", "more than 40"),
        ("It is due on 14 March 2025.", "March 15, 2025"),
        ("It is due on 14 March 2025.", "14 March 2024"),
        ("It is due on 2025-03-04.", "April 3, 2025"),
        ("All 5 may come.", "May 5"),
        ("We may share it.", "May"),
        ("War came to South Sudan.", "Sudan"),
        ("She is from New Mexico.", "Mexican"),
        ("We use Acme\n\nLabs are closed.", "Acme Labs"),
        ("We use Bob. Labs are closed.", "Bob Labs"),
        ("It paid $50\n\nMillion more are due.", "$50 million"),
    ],
)
def test_unsupported(source, name):
    assert not supports(source, entity(name))


def test_a_label_tells_a_name_from_a_word_and_a_count_from_a_price():
    assert not supports("We ate turkey.", entity("Turkey", "GPE"))
    assert supports("We ate turkey.", entity("Turkey", "FOOD"))
    assert supports("Write to help@acme.com.", entity("Acme", "ORG"))
    assert not supports("It costs $300.", entity("300", "CARDINAL"))


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("We do so without your prior written consent.", "with your prior written consent"),
        ("We do so with your prior written consent.", "without your prior written consent"),
        ("We use it to delete your personal account data.", "to sell your personal account data"),
        ("Partners can not read stored payment details.", "partners can read stored payment details"),
        ("We send special offers. By post, rarely.", "to send special offers by post today"),
    ],
)
def test_a_phrase_is_not_supported_by_its_opposite_or_across_sentences(source, phrase):
    assert not supports(source, entity(phrase, "reason"))


@given(
    st.lists(
        st.sampled_from([*"0123456789 $£%.,-/\nmkaé", "two ", "hundred ", "May ", "a ", "and ", "USD"]), max_size=16
    ).map("".join)
)
def test_any_text_supports_the_whole_value_around_each_of_its_words(text):
    for start in [0, *(at + 1 for at, character in enumerate(text) if character == " ")]:
        word = text[start:].split(" ")[0]
        if word.isalnum():
            place = locate(widen_to_values(Entity(word, "X", start, start + len(word)), text), text)
            assert place and 0 <= place[0] < place[1] <= len(text)


def test_evaluate_takes_the_whole_value_where_the_tagger_marks_a_part(eros, tmp_path):
    pairs = [
        ("The council paid £400 for each licence.", "The council paid $400 for each licence.", "$400", False),
        ("The fee rose to €2,500.", "The fee rose to £2,500.", "£2,500", False),
        ("Norvik paid a fine of $50 million.", "It paid a fine of $50.", "$50", False),
        ("The fee is $25.00.", "The fee is $25.", "$25", True),
        ("Last updated: 2025-03-14.", "It was last updated on March 14, 2025.", "March 14, 2025", True),
    ]
    rows = tiny.write_jsonl(tmp_path / "a.jsonl", [{"document": a, "prediction": b} for a, b, _, _ in pairs])
    assert json.loads(eros("evaluate", rows, "--per-row", tmp_path / "b.jsonl", "--json").out)["src_p"] == 40
    found = [[(e["text"], e["supported"]) for e in row["entities"]] for row in tiny.read_jsonl(tmp_path / "b.jsonl")]
    assert found == [[pair[2:]] for pair in pairs]
