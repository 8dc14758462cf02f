"""A transcript says in words what its summary writes in digits."""

import pytest

from eros_extraction.entity import Entity
from eros_extraction.statements import asserted_values, statements
from eros_extraction.support import supports


@pytest.mark.parametrize(
    ("source", "true", "false"),
    [
        ("I had my appendix out in nineteen eighty eight.", "1988", "1980"),
        ("It was built in nineteen oh five.", "1905", "1950"),
        ("We met in twenty nineteen.", "2019", "2009"),
        ("Your vision is twenty twenty.", "20/20", "20/40"),
        ("We bought twenty twelve-inch pizzas.", "20", "2012"),
        ("We met in 1994.", "nineteen ninety-four", "nineteen ninety"),
        ("It was on November twentieth two thousand eight.", "November 20, 2008", "November 20, 2009"),
        ("It was on March twenty first, twenty twenty one.", "21 March 2021", "20 March 2021"),
        ("It opens on the thirteenth of June.", "June 13", "June 30"),
        ("I fell in January of two thousand and five.", "January 2005", "January 2000"),
        ("The biopsy was on June eleventh two thousand four.", "06/11/04", "06/12/04"),
        ("In March second-hand sales rose.", "March", "March 2"),
        ("In May the first patients came.", "first", "May 1"),
        ("Patient: I am twenty nine.\nDoctor: And twenty eight teeth.", "29-year-old", "28-year-old"),
        ("She's thirteen now, and he is five feet tall.", "13 years of age", "5-year-old"),
        ("Doctor: How old are you?\nPatient: Fifty eight. My pulse is sixty.", "58 years old", "60 years old"),
        ("Ann Smith, 42, paid 43.", "42-year-old", "43-year-old"),
        ("He is 42.", "42-year-old", "42 years"),
        ("I had an M R I and a C T.", "MRI", "MR"),
    ],
)
def test_a_spoken_form_supports_its_written_form_and_no_other(source, true, false):
    assert [supports(source, Entity(text, "DATE", 0, len(text))) for text in (true, false)] == [True, False]


def test_the_numbers_of_a_list_in_one_line_assert_nothing():
    summary = "1. Kidney stone. 2.  Nausea for 3 days. (3) Gout."
    assert [claim.text for claim in statements(summary)] == ["Kidney stone.", "Nausea for 3 days.", "Gout."]
    assert [summary[slice(*span)] for span in asserted_values(summary)] == ["3"]


@pytest.mark.parametrize("summary", ["She was No. 2. He lost.", "How many died? 2. They drowned.", "Score: 2. We won."])
def test_a_number_that_ends_a_sentence_is_still_asserted(summary):
    assert [summary[slice(*span)] for span in asserted_values(summary)] == ["2"]
