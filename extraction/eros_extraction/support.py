"""Decides whether a text supports an entity. Rewards, metrics and output all share this one rule."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice, product

import regex

from eros_extraction.entity import Entity
from eros_extraction.index import WordIndex, terms
from eros_extraction.phrases import locate_phrase
from eros_extraction.separators import normalize_separators
from eros_extraction.statements import asserted_values
from eros_extraction.values import Words, find_values
from eros_extraction.variants import (
    LONGEST_BOUND,
    bare_ages,
    bound_before,
    spelled_out,
    unrounded,
    variants,
    within_another_place,
    without_bound,
)
from eros_extraction.word_lists import ARTICLES
from eros_extraction.words import WORD_CHARACTER, scan

_PERSON_LABELS = {"PERSON", "PER"}
_NAME_AFTER = regex.compile(r" \p{Lu}")
_NAME_BEFORE = regex.compile(
    r"(?<=\b(?!(?:Mr|Mrs|Ms|Miss|Dr|Prof|Sir|Lord|President|And|But|When|If|As) )\p{Lu}\p{Ll}+ )"
)
_SENTENCE_START = regex.compile(r"""(?<=(?:^|[\p{Sentence_Terminal}\n])[\s"“”]*)""")
_INNER_STOP = regex.compile(r"\p{Sentence_Terminal}\s|\p{L}\p{Sentence_Terminal}\p{L}|\n")
_TWO_NAMES = regex.compile(r"(\p{Lu}\S*(?: \p{Lu}\S*)+) and (\p{Lu}\S*(?: \p{Lu}\S*)+)")
"""Taggers take two such names for one. Each has two words or more, unlike the halves of "Marks and Spencer"."""
_NAME_LABELS = {*_PERSON_LABELS, "GPE", "LOC", "ORG"}
_ALSO_ORDINARY = {"us", "may", "march", "august"}
_CURRENCY = regex.compile(r"\p{Sc}|cny|chf|aud|cad")
_IN_ADDRESS = regex.compile(r"(?<=[@/.#])|\w+[.@]\w")
_MAX_READINGS = 8
_WORD_CHARACTER = regex.compile(WORD_CHARACTER, regex.VERSION1)


def without_article(name: Words) -> Words:
    return name[1:] if len(name) > 1 and name[0] in ARTICLES else name


def entity_key(text: str) -> Words:
    """Return an entity's normalized words and values. Two mentions with the same key are the same entity."""
    return _readings(text)[0]


def widen_to_values(entity: Entity, text: str, in_summary: bool = True) -> Entity:
    """Widen an entity to cover the values that it overlaps, with their bounds: spaCy tags only "400" in "over $400"."""
    start = entity.start
    end = entity.end
    for first, last, *_ in asserted_values(text) if in_summary else find_values(text):
        if first < entity.end and entity.start < last:
            start = min(start, first)
            end = max(end, last)
            before = list(scan(text[(offset := max(0, first - 30)) : first]))
            side, length = bound_before(tuple(word for word, _, _ in before))
            if side and text[offset + before[-1][2] : first].isspace():
                start = min(start, offset + before[-length][1])
    return replace(entity, text=text[start:end], start=start, end=end)


def distinct(entities: Iterable[Entity]) -> list[Entity]:
    """Return the first mention of each entity."""
    first: dict[Words, Entity] = {}
    for entity in entities:
        first.setdefault(entity_key(entity.text), entity)
    return list(first.values())


def locate(entity: Entity, text: str) -> tuple[int, int] | None:
    """Return the offsets of a place where `text` supports `entity`, or None.

    The text supports it where the entity's normalized words and values, or a listed variant, stand as
    whole words within a sentence. For a long phrase, most of its words close together are enough.
    """
    entity = replace(entity, text=normalize_separators(entity.text))
    key = entity_key(entity.text)
    if not key:
        return next(exact_places(entity.text, text), None)
    index = _index(text)
    text = index.text
    for side, reading in map(without_bound, _readings(entity.text)):
        for name in (reading, *variants(reading)):
            for first in index.find(name):
                if _means_the_same(entity, side, index, first, first + len(name)):
                    return index.span(first, first + len(name))
    for first, last in unrounded(key, index):
        if _means_the_same(entity, 0, index, first, last):
            return index.span(first, last)
    if place := next(bare_ages(key, index), None):
        return place
    if entity.label not in _PERSON_LABELS and (place := spelled_out(entity.text, text)):
        return place
    # Out of its context, a name with a stop in it can be split into other sentences.
    if _INNER_STOP.search(entity.text) and (place := next(exact_places(entity.text, text), None)):
        return place
    if names := _TWO_NAMES.fullmatch(entity.text):
        places = [locate(replace(entity, text=name), text) for name in names.groups()]
        return places[0] if all(places) else None
    if entity.label in _PERSON_LABELS and len(key) == 2:
        return _name_in_halves(key, index)
    return locate_phrase(entity, index)


def supports(text: str, entity: Entity) -> bool:
    """Return whether a text supports an entity, by the one matching rule of rewards, metrics and output.

    Args:
        text: A source, or a reference. It need not be tagged.
        entity: An entity of a summary.
    """
    return locate(entity, text) is not None


def shorter_name(entity: Entity, text: str) -> str | None:
    """Return the longest end or start of a name that `text` uses by itself, such as "Murray" for "Andy Murray".

    Only people and organizations have short names. "Ireland" is no shorter name for "Northern Ireland".
    """
    text = normalize_separators(text)
    parts = normalize_separators(entity.text).split()
    is_person = entity.label in _PERSON_LABELS
    if not (is_person or entity.label == "ORG") or not all(part[0].isupper() or is_person for part in parts):
        return None
    for count in range(len(parts) - 1, 0, -1):
        # One "Ben" may be anybody. A text that calls someone by a first name does so again.
        for name, least in ((" ".join(parts[-count:]), 1), (" ".join(parts[:count]), 2 if is_person else 1)):
            mentions = sum(_is_complete_name(text, *place, is_person) for place in exact_places(name, text))
            if name[0].isupper() and mentions >= least:
                return name
    return None


def exact_places(entity: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield each place where `text` has exactly these characters, as whole words. All kinds of spaces are alike."""
    entity = normalize_separators(entity)
    text = normalize_separators(text)
    start = text.find(entity) if entity else -1
    while start >= 0:
        end = start + len(entity)
        if not _inside_word(text, start) and not _inside_word(text, end):
            yield start, end
        start = text.find(entity, start + 1)


@lru_cache(maxsize=10_000)
def _readings(text: str) -> list[Words]:
    choices = (readings for readings, _, _ in terms(text))
    return [without_article(sum(choice, ())) for choice in islice(product(*choices), _MAX_READINGS)]


def _means_the_same(entity: Entity, side: int, index: WordIndex, first: int, last: int) -> bool:
    """Return whether `index.words[first:last]`, which equal the entity's words, mean the same in their context."""
    before = index.words[max(0, first - LONGEST_BOUND) : first]
    name = index.words[first:last]
    after = index.words[last : last + 2]
    if side * bound_before(before[:-1] if before and _CURRENCY.fullmatch(before[-1]) else before)[0] < 0:
        return False
    if name[-1].lstrip("-")[:1].isdigit():
        is_money = entity.label == "CARDINAL" and len(name) == 1 and before and _CURRENCY.fullmatch(before[-1])
        return after[:1] != ("%",) and not is_money
    start, end = index.span(first, last)
    spelled = index.text[start:end]
    if len(name) == 1 and spelled != entity.text and not entity.text.islower():
        # Case is all that tells "US" from "us", "May" from "may" and "Turkey" from "turkey".
        if name == ("us",):
            return spelled not in ("us", "Us")
        is_name = name[0] in _ALSO_ORDINARY or entity.label in _NAME_LABELS
        if is_name and spelled.islower() and index.cased and not _IN_ADDRESS.match(index.text, start):
            return False
    return not within_another_place(before, name, after)


def _name_in_halves(key: Words, index: WordIndex) -> tuple[int, int] | None:
    """Return the surname's place, if the text has "Andy" and "Murray" apart, and neither in another person's name."""
    text = index.text
    places = ([index.span(at, at + 1) for at in index.find((word,))] for word in key)
    first_names, surnames = ([(start, end) for start, end in found if text[start].isupper()] for found in places)
    other_surname = any(_NAME_AFTER.match(text, end) for _, end in first_names)
    other_first_name = any(_NAME_BEFORE.match(text, start) for start, _ in surnames)
    return surnames[0] if first_names and surnames and not (other_surname or other_first_name) else None


def _is_complete_name(text: str, start: int, end: int, is_person: bool) -> bool:
    """Return whether the span is a complete name. An opening capital proves nothing: "Police" is not "Kent Police"."""
    if _NAME_AFTER.match(text, end) or _NAME_BEFORE.match(text, start) or text[end : end + 1] == "-":
        return False
    return is_person or not _SENTENCE_START.match(text, start)


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and bool(_WORD_CHARACTER.match(text, at - 1) and _WORD_CHARACTER.match(text, at))


_index = lru_cache(maxsize=128)(WordIndex)
