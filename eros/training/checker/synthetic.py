"""Makes a true sentence false, mostly out of its source's own words: the errors that an entity check cannot see."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import regex

from eros.data.entity_cache import cached_entities, summary_entities
from eros.data.labeled_summaries import LabeledSummary, pairs_of
from eros_extraction.entity import Entity, Extractor
from eros_extraction.sentences import units
from eros_extraction.support import supports
from eros_rewards.claims.questions import refers_back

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
_WORDS = range(6, 45)


def with_synthetic_errors(
    rows: Sequence[LabeledSummary], extractor: Extractor, count: int, seed: int
) -> list[LabeledSummary]:
    """Each true summary without a false partner gains up to `count`. A bare document gives as many of its sentences."""
    rng = random.Random(seed)
    paired = {true for true, _ in pairs_of(rows)}
    kept = [row for at, row in enumerate(rows) if row.faithful is False or at in paired]
    lone = [(row, count) for at, row in enumerate(rows) if row.faithful and at not in paired]
    for row in (row for row in rows if row.faithful is None):
        sentences = [row.example.document[slice(*span)] for span in units(row.example.document)]
        usable = [text for text in sentences if len(text.split()) in _WORDS and not refers_back(text)]
        for text in rng.sample(usable, min(count, len(usable))):
            lone.append((LabeledSummary(replace(row.example, prediction=text), True), 1))
    in_summaries = summary_entities(extractor, [row.example.prediction or "" for row, _ in lone])
    in_documents = cached_entities(extractor, [row.example.document * bool(count) for row, _ in lone])
    for number, ((row, wanted), own, others) in enumerate(zip(lone, in_summaries, in_documents, strict=True)):
        text = row.example.prediction or ""
        pair = f"synthetic {number}"
        edits = [
            _swapped(text, own),
            _replaced(text, own, others, rng),
            _negated(text),
            _renumbered(text, rng),
            _reversed(text),
        ]
        kinds = [found for kind in edits if (found := [false for false in kind if false not in row.example.document])]
        kept.append(replace(row, pair=pair))
        for kind in rng.sample(kinds, min(wanted, len(kinds))):
            kept.append(LabeledSummary(replace(row.example, prediction=rng.choice(kind)), False, pair))
    return kept


def _swapped(text: str, own: list[Entity]) -> Iterator[str]:
    """Two names change roles. In a list they would have the same one."""
    for a, b in combinations(own, 2):
        if a.label == b.label and not supports(a.text, b) and not supports(b.text, a):
            between = text[a.end : b.start]
            if not _IN_A_LIST.fullmatch(regex.sub(r"\p{Lu}\w*", "", between)):
                yield text[: a.start] + b.text + between + a.text + text[b.end :]


def _replaced(text: str, own: list[Entity], others: list[Entity], rng: random.Random) -> Iterator[str]:
    """Another of the document's names takes one's place."""
    for entity in own:
        words = set(entity.text.casefold().split())
        alike = [e for e in others if e.label == entity.label and words.isdisjoint(e.text.casefold().split())]
        if strangers := [other.text for other in alike if not supports(text, other)]:
            yield text[: entity.start] + rng.choice(strangers) + text[entity.end :]


def _negated(text: str) -> Iterator[str]:
    if found := _NEGATION.search(text):
        yield text[: found.start()] + text[found.end() :]
    elif found := _AUXILIARY.search(text):
        yield f"{text[: found.end()]} not{text[found.end() :]}"


def _renumbered(text: str, rng: random.Random) -> Iterator[str]:
    for found in _NUMBER.finditer(text):
        yield f"{text[: found.start()]}{int(found[0]) + rng.choice([1, 2, 3, 5, 10])}{text[found.end() :]}"


def _reversed(text: str) -> Iterator[str]:
    for found in regex.finditer(r"\b\p{Ll}+\b", text):
        if found[0] in _OPPOSITE:
            yield text[: found.start()] + _OPPOSITE[found[0]] + text[found.end() :]
