"""The stated variants of the matching rule: other ways to write the same entity."""

from collections.abc import Iterator
from pathlib import Path

from eros.extraction.words import words

Words = tuple[str, ...]

_PLACES: dict[Words, list[Words]] = {}
for _line in Path(__file__).with_name("places.txt").read_text(encoding="utf-8").splitlines()[1:]:
    _names = [words(name) for name in _line.split(",")]
    _names += [(*name[:-1], name[-1] + "s") for name in _names[1:] if len(name[-1]) > 3]
    _PLACES.update(dict.fromkeys(_names, _names))

# They qualify an amount, and taggers put them inside its span.
_HEDGES = [
    words(phrase)
    for phrase in (
        "about, almost, approximately, around, as many as, at least, more than, nearly, over, some, up to, "
        "age of, aged, age"
    ).split(",")
]
_UNITS = [
    [words(spelling) for spelling in group.split(",")]
    for group in (
        "%, percent, per cent",
        "m, million",
        "bn, billion",
        "year old, years old",
        *(f"{unit}, {unit}s" for unit in ("minute", "hour", "day", "week", "month", "year", "mile")),
    )
]
_TENS = {str(tens) for tens in range(20, 100, 10)}


def variants(name: Words) -> Iterator[Words]:
    """Other word sequences that support `name`."""
    yield from _PLACES.get(name, [])
    if not any(word[0].isdigit() for word in name):
        return
    for hedge in _HEDGES:
        if name[: len(hedge)] == hedge:
            name = name[len(hedge) :]
    for amount in (name, *_compound_numbers(name)):
        yield amount
        for group in _UNITS:
            for unit in group:
                if amount[-len(unit) :] == unit:
                    yield from (amount[: -len(unit)] + other for other in group)


def _compound_numbers(name: Words) -> Iterator[Words]:
    """The words of "twenty-five" are 20 and 5: join them, or split 25."""
    for at, word in enumerate(name):
        following = name[at + 1] if at + 1 < len(name) else ""
        if word in _TENS and len(following) == 1 and following.isdigit():
            yield (*name[:at], word[0] + following, *name[at + 2 :])
        elif len(word) == 2 and word[0] + "0" in _TENS and word[1] in "123456789":
            yield (*name[:at], word[0] + "0", word[1], *name[at + 1 :])
