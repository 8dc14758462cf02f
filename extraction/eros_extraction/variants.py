"""Lists the other forms of an entity that the matching rule accepts: spellings, rounded numbers and initials."""

from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import permutations
from pathlib import Path

import regex

from eros_extraction.index import WordIndex, terms
from eros_extraction.sentences import Span
from eros_extraction.values import Words
from eros_extraction.words import words

_PLACES: dict[Words, list[Words]] = {}
for _line in Path(__file__).with_name("places.txt").read_text(encoding="utf-8").splitlines()[1:]:
    _names = [words(name) for name in _line.split(",")]
    _names += [(*name[:-1], name[-1] + "s") for name in _names[1:] if len(name[-1]) > 3]
    _PLACES.update(dict.fromkeys(_names, _names))

_ABBREVIATIONS = {
    one: other
    for pair in (
        "IP, internet protocol; AI, artificial intelligence; CEO, chief executive officer; MP, member of parliament; "
        "UN, United Nations; TV, television; HR, human resources; GP, general practitioner"
    ).split(";")
    for one, other in permutations(map(words, pair.split(",")))
}

_LONGER_PLACES = [
    words(name)
    for name in (
        "South Sudan, Northern Ireland, South Africa, Central African, South America, Latin America, Central America, "
        "North Macedonia, West Virginia, Equatorial Guinea, Papua New Guinea, New South Wales, British Columbia, "
        "American Samoa, East Timor, Western Sahara, Inner Mongolia, Northern Cyprus, French Guiana, Guinea Bissau, "
        "South Georgia, New York, New Mexico, New Jersey, New Hampshire, New England, New Zealand, New Guinea, "
        "New Orleans, New Brunswick, Baja California, Indian Ocean"
    ).split(",")
]
"""The name of each of these places contains the name of another place."""

# Taggers include a bound in an amount's span. Its side is −1 for "less", 1 for "more" and 0 for "about".
_BOUNDS = {
    words(phrase): side
    for side, phrases in (
        (-1, "no more than, not more than, less than, fewer than, at most, up to, under, below, almost, nearly"),
        (1, "no less than, no fewer than, not less than, more than, greater than, at least, over, above"),
        (0, "about, approximately, around, roughly, as many as, as much as, some, age of, aged, age"),
    )
    for phrase in phrases.split(",")
}
LONGEST_BOUND = 3
_ABBREVIATED = (
    "mi mile, yd yard, g gram, mg milligram, oz ounce, kw kilowatt, mw megawatt, mb megabyte, gb gigabyte, tb terabyte"
)
_UNITS = [
    [words(spelling) for spelling in group.split(",")]
    for group in (
        "year old, years old, years of age, year of age",
        "minute, minutes, min, mins",
        "hour, hours, hr, hrs",
        *(f"{unit}, {unit}s" for unit in ("day", "week", "month", "year", "tonne", "acre")),
        *(
            f"{short}m, {prefix}metre, {prefix}metres, {prefix}meter, {prefix}meters"
            for short, prefix in (("k", "kilo"), ("", ""), ("c", "centi"), ("m", "milli"))
        ),
        *(f"{short}, {unit}, {unit}s" for short, unit in map(str.split, _ABBREVIATED.split(","))),
        "kg, kilo, kilos, kilogram, kilograms",
        "ml, millilitre, millilitres, milliliter, milliliters",
        "l, litre, litres, liter, liters",
        "ft, foot, feet",
        "inch, inches",
        "lb, lbs",
        "mph, miles per hour, miles an hour",
    )
]
_CLOCK = regex.compile(r"(?P<hour>1[0-2]|0?[1-9])(?:[ .](?P<minutes>[0-5]\d|(?<=\.)[1-5]))? (?P<half>[ap]m)")
_DAY_CLOCK = regex.compile(r"(?P<hour>1[3-9]|2[0-3]) (?P<minutes>[0-5]\d)")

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
_LETTERS = regex.compile(r"(?:[Tt]he )?(\p{Lu}{2,6})")
_BEFORE_AGE = regex.compile(
    r"(?<=(?i:\b(?:I|you|s?he|who)(?:['’](?:m|re|s)| am| are| is| was| were)|\bturn(?:s|ed|ing)?|\baged?)"
    r"(?: only| just| now)? |\p{Lu}\p{Ll}+, |(?i:\bhow old|\bage)\b[^\n?]{0,40}\?\s+(?:[\w# ]{1,20}: +)?)"
)
_AFTER_AGE = regex.compile(r"\s*(?:[.,;!?)](?!\d)|$)| (?:now|and|but|when|today|yesterday|this|last|next)\b", regex.M)
_LINKS = "(?:(?:of|and|for|the|on|in|&) ){0,2}"


def bound_before(before: Words) -> tuple[int, int]:
    """Return the side and the number of words of a bound such as "more than" that ends `before`, or (0, 0)."""
    lengths = range(min(LONGEST_BOUND, len(before)), 0, -1)
    return next(((_BOUNDS[before[-n:]], n) for n in lengths if before[-n:] in _BOUNDS), (0, 0))


def without_bound(name: Words) -> tuple[int, Words]:
    """Split "more than 40" into the bound's side, 1, and "40". A name without a number stays as it is."""
    side = 0
    while any(word.lstrip("-")[:1].isdigit() for word in name):
        if not (bound := max((b for b in _BOUNDS if name[: len(b)] == b), key=len, default=None)):
            break
        side = side or _BOUNDS[bound]
        name = name[len(bound) :]
    return side, name


def variants(name: Words) -> Iterator[Words]:
    """Yield the other word sequences that support `name`."""
    yield from _PLACES.get(name, [])
    if name in _ABBREVIATIONS:
        yield _ABBREVIATIONS[name]
    yield from _clock_times(" ".join(name))
    for group in _UNITS if any(word[:1].isdigit() for word in name) else ():
        for unit in group:
            if name[-len(unit) :] == unit:
                yield from (name[: -len(unit)] + other for other in group)


def _clock_times(name: str) -> Iterator[Words]:
    """Yield the other spellings of a time: "4 pm", "4:00 PM", "4.00pm" and "16:00" are the same."""
    if not (time := _CLOCK.fullmatch(name) or _DAY_CLOCK.fullmatch(name)):
        return
    hour = int(time["hour"]) % 12
    minutes = (time["minutes"] or "").ljust(2, "0")
    half = time.groupdict().get("half", "pm")
    spellings = [f"{hour or 12}{mark}{minutes} {half}" for mark in ":."]
    if minutes == "00":
        spellings.append(f"{hour or 12} {half}")
    if half == "pm":
        spellings.append(f"{hour + 12}:{minutes}")
    for spelling in spellings:
        yield sum((readings[0] for readings, _, _ in terms(spelling)), ())


def within_another_place(before: Words, name: Words, after: Words) -> bool:
    """Return whether the words around `name` make it part of another place, as "Sudan" is of "South Sudan"."""
    return any(
        before[len(before) - at :] + name + after[: len(place) - at - len(name)] == place
        for place in _LONGER_PLACES
        if name[0] in place and len(place) > len(name)
        for at in [place.index(name[0])]
    )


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


def bare_ages(name: Words, index: WordIndex) -> Iterator[Span]:
    """Yield each place that gives the age `name` without its unit, as "I am 58" and "Smith, 58, said" do."""
    _, age = without_bound(name)
    for first in index.find(age[:1]) if (age[0], "year", "old") in variants(age) else ():
        start, end = index.span(first, first + 1)
        if _BEFORE_AGE.match(index.text, start) and _AFTER_AGE.match(index.text, end):
            yield start, end


def spelled_out(name: str, text: str) -> Span | None:
    """Return where `text` has the capitalized words whose initials are `name`, or its letters apart, or None."""
    if not (match := _LETTERS.fullmatch(name)):
        return None
    letters = match[1]
    found = regex.search(rf"(?<!\b\p{{Lu}} )\b{' '.join(letters)}\b(?! \p{{Lu}}\b)", text)  # As in "M R I".
    if not found and len(letters) > 2:  # Any two letters are the initials of something in most documents.
        found = regex.search(r"\b" + f"[ -]{_LINKS}".join(rf"{letter}\p{{Ll}}+" for letter in letters), text)
    return found.span() if found else None
