"""The one rule for "does this text support that entity?", shared by rewards, metrics and output."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache

import regex

from eros.extraction.entity import Entity
from eros.extraction.phrases import locate_phrase
from eros.extraction.variants import Words, variants
from eros.extraction.words import WORD_CHARACTER, scan, words

_ARTICLES = {"the", "a", "an"}
_PERSON_LABELS = {"PERSON", "PER"}
_NAME_AFTER = regex.compile(r" \p{Lu}")
_NAME_BEFORE = regex.compile(
    r"(?<=\b(?!(?:Mr|Mrs|Ms|Miss|Dr|Prof|Sir|Lord|President|And|But|When|If|As) )\p{Lu}\p{Ll}+ )"
)
_WORD_CHARACTER = regex.compile(WORD_CHARACTER, regex.VERSION1)


def entity_key(text: str) -> Words:
    """An entity's normalized words. Two mentions with one key are one entity."""
    name = words(text)
    return name[1:] if len(name) > 1 and name[0] in _ARTICLES else name


def distinct(entities: Iterable[Entity]) -> list[Entity]:
    """The first mention of each entity."""
    first: dict[Words, Entity] = {}
    for entity in entities:
        first.setdefault(entity_key(entity.text), entity)
    return list(first.values())


def locate(entity: Entity, text: str) -> tuple[int, int] | None:
    """The offsets of a place where `text` supports `entity`, or None.

    That is where the entity's normalized words, or a stated variant of them, stand as whole words. For a long
    phrase, most of its words close together are enough.
    """
    key = entity_key(entity.text)
    if not key:
        return next(exact_places(entity.text, text), None)
    index = _index(text)
    for name in (key, *variants(key)):
        for start, end in index.places(name):
            # Case is all that tells the country from the pronoun, which every privacy policy has.
            if name != ("us",) or text[start:end] not in ("us", "Us") or text[start:end] == entity.text:
                return start, end
    # Out of its context, a name with a stop in it can be split into other sentences.
    if len(key) > 1 and (place := next(exact_places(entity.text, text), None)):
        return place
    if entity.label in _PERSON_LABELS and len(key) == 2:
        return _name_in_halves(key, text)
    return locate_phrase(entity, lambda word: index.places((word,)))


def supports(text: str, entity: Entity) -> bool:
    """Whether `text` supports `entity`, by the rule of `locate`."""
    return locate(entity, text) is not None


def exact_places(entity: str, text: str) -> Iterator[tuple[int, int]]:
    """Every place where `text` has exactly these characters, as whole words."""
    start = text.find(entity) if entity else -1
    while start >= 0:
        end = start + len(entity)
        if not _inside_word(text, start) and not _inside_word(text, end):
            yield start, end
        start = text.find(entity, start + 1)


def _name_in_halves(key: Words, text: str) -> tuple[int, int] | None:
    """The surname's place, if the text has "Andy" and "Murray" apart and gives neither to someone else."""
    first, last = ([at for at in _index(text).places((word,)) if text[at[0]].isupper()] for word in key)
    taken = any(_NAME_AFTER.match(text, end) for _, end in first) or any(
        _NAME_BEFORE.match(text, start) for start, _ in last
    )
    return last[0] if first and last and not taken else None


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and bool(_WORD_CHARACTER.match(text, at - 1) and _WORD_CHARACTER.match(text, at))


class _Index:
    """A text's normalized words in one string, so that a look-up is one substring search."""

    def __init__(self, text: str) -> None:
        self.positions, self.starts, self.ends = array("l"), array("l"), array("l")
        found, position = [], 0
        for word, start, end in scan(text):
            found.append(word)
            self.positions.append(position)
            self.starts.append(start)
            self.ends.append(end)
            position += len(word) + 1
        self.joined = f" {' '.join(found)} "

    def places(self, name: Words) -> Iterator[tuple[int, int]]:
        needle = f" {' '.join(name)} "
        position = self.joined.find(needle)
        while position >= 0:
            first = bisect_left(self.positions, position)
            yield self.starts[first], self.ends[first + len(name) - 1]
            position = self.joined.find(needle, position + 1)


_index = lru_cache(maxsize=128)(_Index)
