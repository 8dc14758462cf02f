"""Turns a text and its entities into tokens, copy candidates and labels."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from eros.data.chat import ChatVocabulary
from eros.data.passages import choose_passages
from eros.data.picker import text_at
from eros.data.repair import Repair
from eros.data.vocabulary import Vocabulary, space_after
from eros.data.windows import Reading, window_ends
from eros_extraction.entity import Entity
from eros_extraction.sentences import Span
from eros_extraction.support import entity_key, exact_places, supports, widen_to_values

_PIECE = re.compile(r".{1,200000}(?:\Z|(?<=\S)(?= \S))|.{1,200000}", re.DOTALL)
"""Matches a piece of text to tokenize. A piece ends before a space if it can, so that no token is cut."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """Describes a distinct entity text that the model can copy."""

    entity: Entity
    """The candidate's first mention."""
    positions: list[int]
    """The positions of the source tokens of all the candidate's mentions."""
    spellings: list[list[int]]
    """The candidate's tokens in two forms: after a space, and with no space before."""


@dataclass(frozen=True, slots=True)
class Source:
    """Holds a document as the encoder reads it."""

    ids: NDArray[np.int32]
    """The tokens of the windows, one after another. Each window has its own special tokens."""
    windows: list[int]
    """The length of each window."""
    candidates: list[Candidate]
    read: list[Span]
    """The characters of the document that `ids` stand for."""
    tokens_cut: int
    mentions_cut: int

    @property
    def names(self) -> list[str]:
        return [candidate.entity.text for candidate in self.candidates]

    def text(self, document: str) -> str:
        return text_at(document, self.read)


@dataclass(frozen=True, slots=True)
class Target:
    """Holds a reference as the decoder should write it."""

    actions: list[int]
    places: list[list[Span]]
    """For each entity that the entity penalty covers, the spans of actions that spell the entity."""
    relevant: list[bool]
    """For each of the source's candidates, whether the reference mentions the candidate."""
    tokens_cut: int
    mentions_cut: int
    masked: list[Span] = field(default_factory=list)
    """The spans of actions that take no loss."""
    repairs: list[Repair] = field(default_factory=list)


class _Offsets:
    """Finds the tokens that cover a span of characters."""

    def __init__(self, offsets: Sequence[Span]) -> None:
        self.starts = [start for start, _ in offsets]
        self.ends = [end for _, end in offsets]

    def covering(self, start: int, end: int) -> Span:
        return bisect_right(self.ends, start), bisect_left(self.starts, end)


def align_source(
    vocabulary: Vocabulary,
    document: str,
    entities: Sequence[Entity],
    reading: Reading,
    picked: Sequence[Span] | None = None,
    needed: Sequence[Span] = (),
) -> Source:
    """Tokenize the `picked` sentences, or else the picker's, or else the document, up to `max_source_length`.

    An entity can be copied only if all of it is read. If passages are chosen, they include the `needed` spans.
    """
    if picked is None and reading.picker:
        picked = reading.picker.pick(document)
    if picked is None:
        source = _align(vocabulary, document, entities, reading)
        if not (reading.passages and source.tokens_cut):
            return source
        room = reading.max_source_length - vocabulary.frame_length(reading.prefix)
        if not (chosen := choose_passages(document, room, lambda text: len(vocabulary.tokenize(text)[0]), needed)):
            return source
        part = align_source(vocabulary, document, entities, reading, chosen)
        unread = sum(not any(at <= e.start and e.end <= to for at, to in part.read) for e in entities)
        return replace(part, tokens_cut=source.tokens_cut + len(source.ids) - len(part.ids), mentions_cut=unread)
    runs = _merge_neighbors(document, picked)
    starts = [0, *accumulate(end - start + 1 for start, end in runs)]
    moved = {
        replace(entity, start=entity.start - start + at, end=entity.end - start + at): entity
        for (start, end), at in zip(runs, starts, strict=False)
        for entity in entities
        if start <= entity.start and entity.end <= end
    }
    source = _align(vocabulary, text_at(document, runs), list(moved), reading)
    [(_, reached)] = source.read
    within = ((start, min(end, start + reached - at)) for (start, end), at in zip(runs, starts, strict=False))
    candidates = [replace(candidate, entity=moved[candidate.entity]) for candidate in source.candidates]
    return replace(source, candidates=candidates, read=[(start, end) for start, end in within if start < end])


def _merge_neighbors(document: str, sentences: Sequence[Span]) -> list[Span]:
    """Merge sentences that have only a space between them, so that a name such as "J. Smith" is not split."""
    runs: list[Span] = []
    for start, end in sentences:
        runs.append((runs.pop()[0] if runs and document[runs[-1][1] : start] in ("", " ") else start, end))
    return runs


def _align(vocabulary: Vocabulary, document: str, entities: Sequence[Entity], reading: Reading) -> Source:
    if isinstance(vocabulary, ChatVocabulary):
        return _align_chat(vocabulary, document, entities, reading)
    opening = vocabulary.source_opening + vocabulary.tokenize(reading.prefix.strip())[0]
    added = len(opening) + len(vocabulary.source_closing)
    room = reading.max_source_length - added
    ids, spans, total = _first_tokens(vocabulary, document, room + 1)
    offsets = _Offsets(spans)
    runs = [offsets.covering(entity.start, entity.end) for entity in entities]
    within_names = {at for first, last in runs for at in range(first + 1, last)}
    ends = window_ends(document, offsets.starts[:room], reading.window - added, within_names)
    windows = [opening + ids[start:end] + vocabulary.source_closing for start, end in pairwise([0, *ends])]
    mentions: dict[str, tuple[Entity, list[int]]] = {}
    for entity, (first, last) in zip(entities, runs, strict=True):
        # A tagger may mark part of a word. Copying that would write an entity which the source does not support.
        if first < last <= room and supports(document, widen_to_values(entity, document, in_summary=False)):
            positions = (at + len(opening) + added * bisect_right(ends, at) for at in range(first, last))
            mentions.setdefault(entity.text, (entity, []))[1].extend(positions)
    candidates = [Candidate(entity, places, vocabulary.spellings(name)) for name, (entity, places) in mentions.items()]
    return Source(
        ids=np.concatenate(windows, dtype=np.int32),
        windows=list(map(len, windows)),
        candidates=candidates,
        read=[(0, len(document) if len(ids) <= room else spans[room][0])],
        tokens_cut=max(0, total - room),
        mentions_cut=sum(last > room for _, last in runs),
    )


def _align_chat(vocabulary: ChatVocabulary, document: str, entities: Sequence[Entity], reading: Reading) -> Source:
    """Tokenize a chat request, cutting only the document. The request's last token is left to the decoder."""
    room = reading.max_source_length - vocabulary.frame_length(reading.prefix)
    _, spans, total = _first_tokens(vocabulary, document, room + 1)
    while True:  # Inside the template, the document can take a few more tokens than it does alone.
        end = len(document) if total <= room else spans[room][0]
        ids = vocabulary.request(reading.prefix, document[:end])
        if (excess := len(ids) - reading.max_source_length) <= 0 or not room:
            break
        room = max(0, min(room, total) - excess)
    cuts = max(0, total - room), sum(entity.end > end for entity in entities)
    return Source(np.array(ids[:-1], np.int32), [len(ids) - 1], [], [(0, end)], *cuts)


def _first_tokens(vocabulary: Vocabulary, text: str, least: int) -> tuple[list[int], list[Span], int]:
    """Return at least `least` token ids, their offsets, and the total count. Tokenizing takes 200 bytes a character."""
    ids = list[int]()
    spans = list[Span]()
    total = 0
    for piece in _PIECE.finditer(text):
        new, places = vocabulary.tokenize(piece[0])
        total += len(new)
        if len(ids) < least:
            ids += new
            spans += [(piece.start() + start, piece.start() + end) for start, end in places]
    return ids, spans, total


def align_target(
    vocabulary: Vocabulary,
    reference: str,
    entities: Sequence[Entity],
    source: Source,
    max_actions: int,
    label_copies: bool = True,
    masked: Sequence[Span] = (),
) -> Target:
    """Label the reference with its tokens. With `label_copies`, a candidate's exact text is one copy action instead.

    `entities` are the reference's entities that the penalty covers, and the `masked` characters take no loss. A cut
    reference gets no end token, so that the model does not learn to stop in mid-sentence.
    """
    ids, spans = vocabulary.tokenize(reference)
    copies = _copy_labels(vocabulary, reference, ids, _Offsets(spans), source.names if label_copies else [])
    actions = []
    action_spans = []
    at = 0
    while at < len(ids):
        action, following = copies.get(at, (ids[at], at + 1))
        actions.append(action)
        action_spans.append((spans[at][0], spans[following - 1][1]))
        at = following
    actions.append(vocabulary.end_id)

    offsets = _Offsets(action_spans)
    places: dict[tuple[str, ...], set[Span]] = defaultdict(set)
    for entity in entities:
        for start, end in [(entity.start, entity.end), *exact_places(entity.text, reference)]:
            first, last = offsets.covering(start, end)
            if first < last <= max_actions and not any(at <= start and end <= to for at, to in masked):
                places[entity_key(entity.text)].add((first, last))
    return Target(
        actions=actions[:max_actions],
        places=[sorted(runs) for runs in places.values()],
        relevant=[supports(reference, candidate.entity) for candidate in source.candidates],
        tokens_cut=max(0, len(actions) - max_actions),
        mentions_cut=sum(offsets.covering(e.start, e.end)[1] > max_actions for e in entities),
        masked=[offsets.covering(*span) for span in masked],
    )


def _copy_labels(
    vocabulary: Vocabulary, reference: str, ids: list[int], offsets: _Offsets, names: list[str]
) -> dict[int, tuple[int, int]]:
    """Map the first token of each copy to the copy's action and the token after the copy. Longer names win."""
    labels: dict[int, tuple[int, int]] = {}
    taken: set[int] = set()
    for slot, name in sorted(enumerate(names), key=lambda item: -len(item[1])):
        for start, end in exact_places(name, reference):
            first, last = offsets.covering(start, end)
            if first == last or taken.intersection(range(first, last)):
                continue
            # A rare name's space can be a token of its own. A copy brings its space along, like any other.
            if first > 1 and vocabulary.text_of(ids[first - 1 : first]) == " ":
                first -= bool(space_after(vocabulary.text_of(ids[max(0, first - 9) : first - 1])))
            covered = reference[offsets.starts[first] : offsets.ends[last - 1]]
            before = vocabulary.text_of(ids[max(0, first - 8) : first])
            spaced = vocabulary.text_of(ids[first:last]).startswith(" ")
            # A label must not change the text, so a copy must cover complete tokens and keep the text's spacing.
            if (
                covered.strip() == name
                and (first == 0 or spaced == bool(space_after(before)))
                and not (last < len(ids) and ids[last] in vocabulary.word_continuations)
            ):
                labels[first] = (vocabulary.size + slot, last)
                taken.update(range(first, last))
    return labels
