import pytest

from eros_extraction.entity import Entity
from eros_extraction.support import locate

SOURCE = (
    "In 2015 the Federal Trade Commission told 31,683 users, 21 of them aged 41, of a $2.34m fine. Boris Peters said "
    "48.7% had given an Internet protocol number to the IMF, and fewer than 5,200 to the Bank of New York."
)


@pytest.mark.parametrize(
    ("name", "label", "place"),
    [
        ("more than 31,000", "CARDINAL", "31,683"),
        ("over 30,000", "CARDINAL", "31,683"),
        ("nearly 32,000", "CARDINAL", "31,683"),
        ("about 32,000", "CARDINAL", "31,683"),
        ("more than $2.3 million", "MONEY", "$2.34m"),
        ("almost 50%", "PERCENT", "48.7%"),
        ("FTC", "ORG", "Federal Trade Commission"),
        ("the BNY", "ORG", "Bank of New York"),
        ("IP", "ORG", "Internet protocol"),
        ("Boris Peters and Federal Trade Commission", "ORG", "Boris Peters"),
        *((name, "ORG", None) for name in ("Boris Peters and Irish Music Festival", "Peters and York")),
        *((name, "CARDINAL", None) for name in ("31,000", "about 31,000", "more than 32,000", "nearly 31,000")),
        *((name, "CARDINAL", None) for name in ("more than 20,000", "more than 20", "aged 40", "more than 2,000")),
        *((name, "MONEY", None) for name in ("more than 5,000", "more than $31,000", "more than £2.3 million")),
        *((name, "ORG", None) for name in ("FCC", "BP", "Irish Music Festival")),
    ],
)
def test_a_shortening_is_supported_only_where_it_is_true_of_the_source(name, label, place):
    found = locate(Entity(name, label, 0, len(name)), SOURCE)
    assert (found and SOURCE[slice(*found)]) == place
