"""Matches the short forms that a summary may use: a number that it says it has rounded, and a name's initials."""

from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

import regex

from eros_extraction.index import WordIndex
from eros_extraction.sentences import Span
from eros_extraction.values import Words
from eros_extraction.variants import LONGEST_BOUND, bound_before, without_bound
from eros_extraction.words import words

_ROUNDING = {
    words(phrase)
    for phrase in (
        "more than, over, above, at least, less than, fewer than, under, below, almost, nearly, about, approximately, "
        "around, roughly, some"
    ).split(",")
}
_MAX_ROUNDING_SHARE = Decimal("0.1")
_MIN_WITHOUT_UNIT = 1000
"""A smaller number needs a unit, since most documents have some other number near it."""
_NUMBER = regex.compile(r"\d+(?:\.\d+)?")
_YEAR = regex.compile(r"(?:19|20)\d\d")
_INITIALS = regex.compile(r"(?:[Tt]he )?(\p{Lu}{3,6})")
"""Initials need three letters, since any two are the initials of something in most documents."""
_LINKS = "(?:(?:of|and|for|the|on|in|&) ){0,2}"


def unrounded(name: Words, index: WordIndex) -> Iterator[tuple[int, int]]:
    """Yield the word range of each exact number that `name` rounds, such as 31,683 for "more than 31,000"."""
    side, amount = without_bound(name)
    numbers = [word for word in amount if _NUMBER.fullmatch(word)]
    if name[: len(name) - len(amount)] not in _ROUNDING or len(numbers) != 1 or not numbers[0].isdigit():
        return
    [text] = numbers
    rounded = Decimal(numbers[0])
    if len(amount) == 1 and rounded < _MIN_WITHOUT_UNIT:
        return
    step = min(Decimal(10 ** (len(text) - len(text.rstrip("0")))), rounded * _MAX_ROUNDING_SHARE)
    low = rounded + (side - 1) * step / 2  # The range of one step lies above, below or around the rounded number.
    for exact, value in _numbers(index):
        if low < value < low + step:
            for first in index.find(tuple(exact if word == text else word for word in amount)):
                is_year = _YEAR.fullmatch(index.text, *index.span(first, first + len(amount)))
                if not is_year and not bound_before(index.words[max(0, first - LONGEST_BOUND) : first])[0]:
                    yield first, first + len(amount)


@lru_cache(maxsize=128)
def _numbers(index: WordIndex) -> list[tuple[str, Decimal]]:
    return [(word, Decimal(word)) for word in dict.fromkeys(index.words) if _NUMBER.fullmatch(word)]


def spelled_out(name: str, text: str) -> Span | None:
    """Return where `text` has the capitalized words whose initials are `name`, or None."""
    if not (initials := _INITIALS.fullmatch(name)):
        return None
    found = regex.search(r"\b" + f"[ -]{_LINKS}".join(rf"{letter}\p{{Ll}}+" for letter in initials[1]), text)
    return found.span() if found else None
