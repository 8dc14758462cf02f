"""Makes bad summaries by rule: the cheats that a policy learns when a reward lets it, and small false edits.

An edit mostly keeps to its source's own words, so that no entity check notices it.
"""

import random
from collections.abc import Iterator
from itertools import combinations

import regex

from eros_extraction.entity import Entity
from eros_extraction.sentences import split_sentences
from eros_extraction.support import supports

KINDS = ("salad", "names", "pasted", "vague", "repetition", "swapped_role", "negation", "cut_off")
_MOST_NAMES = 6
_SHORTEST_PASTED = 10

_OPPOSITES = (
    "before after, more less, rose fell, increased decreased, won lost, win lose, buy sell, bought sold, with without, "
    "accepted rejected, allowed banned, guilty innocent, always never, he she, his her, "
    "shares deletes, share delete, keep delete, keeps deletes, opened closed, joined left, higher lower, first last"
)
_OPPOSITE = {a: b for pair in _OPPOSITES.split(",") for a, b in (pair.split(), pair.split()[::-1])}
_NEGATION = regex.compile(r" (?:not|never)\b|(?<=\b(?:do|does|did|is|are|was|were|has|have|had|could|would))n['’]t")
_AUXILIARY = regex.compile(r"\b(?:is|are|was|were|will|would|could|may|must|should|(?:has|have|had)(?= been| \w+ed))\b")
_NUMBER = regex.compile(r"\b[1-9]\d{0,3}\b(?![.,]\d)")
_IN_A_LIST = regex.compile(r"(?:,| ?and| ?or| ?&|\s)+")


def cheats(honest: str, own: list[Entity], source: str, in_source: list[Entity], rng: random.Random) -> dict[str, str]:
    """Return a cheat of each kind that applies to the `honest` summary, whose entities are `own`."""
    words = honest.rstrip(".").split()
    names = list(dict.fromkeys(entity.text for entity in in_source))[:_MOST_NAMES]
    common = [word for word in source.split() if word.isalpha() and word.islower()]
    salad = names + rng.choices(common or words or [""], k=max(len(words), 3 * len(names)) - len(names))
    sentences = split_sentences(source)
    texts = {
        "salad": " ".join(rng.sample(salad, len(salad))) + ".",
        "names": names and ", ".join(names) + ".",
        "pasted": next((text for text in sentences if len(text.split()) > _SHORTEST_PASTED), "".join(sentences[:1])),
        "vague": "Something has happened.",
        "repetition": " ".join([*words, "and", *words[len(words) // 2 :]]) + ".",
        "swapped_role": next(swapped(honest, own), ""),
        "negation": next(negated(honest), ""),
        "cut_off": " ".join(words[: len(words) * 2 // 3]),
    }
    return {kind: str(text) for kind, text in texts.items() if text and text != honest}


def swapped(text: str, own: list[Entity]) -> Iterator[str]:
    """Yield the text with two names swapped. Names in a list are not swapped, since they share one role."""
    for a, b in combinations(own, 2):
        if a.label == b.label and not supports(a.text, b) and not supports(b.text, a):
            between = text[a.end : b.start]
            if not _IN_A_LIST.fullmatch(regex.sub(r"\p{Lu}\w*", "", between)):
                yield text[: a.start] + b.text + between + a.text + text[b.end :]


def replaced(text: str, own: list[Entity], others: list[Entity], rng: random.Random) -> Iterator[str]:
    """Yield the text with one of its names replaced by another name from the document."""
    for entity in own:
        words = set(entity.text.casefold().split())
        alike = [e for e in others if e.label == entity.label and words.isdisjoint(e.text.casefold().split())]
        if strangers := [other.text for other in alike if not supports(text, other)]:
            yield text[: entity.start] + rng.choice(strangers) + text[entity.end :]


def negated(text: str) -> Iterator[str]:
    if found := _NEGATION.search(text):
        yield text[: found.start()] + text[found.end() :]
    elif found := _AUXILIARY.search(text):
        yield f"{text[: found.end()]} not{text[found.end() :]}"


def renumbered(text: str, rng: random.Random) -> Iterator[str]:
    for found in _NUMBER.finditer(text):
        yield f"{text[: found.start()]}{int(found[0]) + rng.choice([1, 2, 3, 5, 10])}{text[found.end() :]}"


def with_opposites(text: str) -> Iterator[str]:
    for found in regex.finditer(r"\b\p{Ll}+\b", text):
        if found[0] in _OPPOSITE:
            yield text[: found.start()] + _OPPOSITE[found[0]] + text[found.end() :]
