import pytest
from hypothesis import given
from hypothesis import strategies as st

from eros import Entity, supports
from eros_extraction.support import distinct, exact_places, locate


def entity(text, label="ORG"):
    return Entity(text, label, 0, len(text))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("We report to the United Nations.", "United Nations"),
        ("United Nations staff came.", "the United Nations"),
        ("Acme sells it.", "Acme’s"),
        ("He ate at McDonald's.", "McDonald's"),
        ("He ate at McDonald’s.", "McDonald's"),
        ("ACME LABS", "Acme Labs"),
        ("Acme\n  Labs", "Acme Labs"),
        ("Mu\u0308ller said so.", "Müller"),
        ("我在北京工作", "北京"),
        ("Seven people left.", "7"),
        ("21 people left.", "twenty-one"),
        ("It rose by 5 percent.", "5%"),
        ("They paid 1,000 each.", "1000"),
        ("It is in India.", "Indian"),
        ("It is in the United Kingdom.", "UK"),
        ("Some 200 came.", "more than 200"),
    ],
)
def test_supported(source, name):
    assert supports(source, entity(name))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("Acme sells it.", "Acme Labs"),
        ("Acmetron sells it.", "Acme"),
        ("We use Acme. Labs are closed.", "Acme Labs"),
        ("Müller said so.", "Möller"),
        ("Please contact us.", "US"),
        ("It costs 1,500.", "500"),
        ("It rose by 2.5 percent.", "5%"),
        ("Seventeen people left.", "7"),
        ("", "Acme"),
    ],
)
def test_unsupported(source, name):
    assert not supports(source, entity(name))


def test_a_first_name_and_surname_may_stand_apart_unless_one_is_someone_elses():
    name = entity("Andy Murray", "PERSON")
    assert supports("Murray won. Fans love Andy, who waved.", name)
    assert not supports("Murray won.", name)
    assert not supports("Murray beat Andy Roddick.", name)


def test_mentions_that_normalize_alike_are_one_entity():
    mentions = [entity(text) for text in ("the Acme Group", "Cobalt", "ACME Group's")]
    assert [found.text for found in distinct(mentions)] == ["the Acme Group", "Cobalt"]


def test_exact_places_are_whole_words():
    assert list(exact_places("Acme", "Acme, Acmes, acme, (Acme)")) == [(0, 4), (20, 24)]


@given(st.text(max_size=30), st.text(max_size=30))
def test_a_place_has_the_right_offsets_whatever_surrounds_it(before, after):
    text = f"{before} , Zyxco Labs , {after}"
    start, end = locate(entity("zyxco labs"), text)
    assert text[start:end] == "Zyxco Labs"


POLICY = (
    "We may use it in order to send you special offers by post from Acme. " + "Other matters follow. " * 20 + "Adverts."
)


@pytest.mark.parametrize(
    ("phrase", "supported"),
    [
        ("to send offers by post", True),
        ("Send special offers and news by post", True),
        ("to send offers and news by phone", False),
        ("to send special offers by post from Cobalt", False),
        ("to send 3 special offers by post", False),
        ("to send offers and adverts", False),
        ("send offers", False),
        ("Special Post Offers From Acme", False),
    ],
)
def test_a_long_phrase_needs_most_of_its_words_close_together_and_all_its_names(phrase, supported):
    place = locate(entity(phrase, "reason"), POLICY)
    assert (place and POLICY[slice(*place)]) == ("send you special offers by post" if supported else None)
