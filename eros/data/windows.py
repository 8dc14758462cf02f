"""Splits a long document into windows that the encoder can take, each ending with a sentence where it can."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import regex

from eros.data.picker import Picker
from eros_extraction.sentences import sentence_spans

MAX_SOURCE_LENGTH = 32_768
"""The decoder keeps keys and values for every source token, in every layer and beam. This bounds that memory."""

_WORD_BEFORE = regex.compile(r"\s|(?<=\s)")


@dataclass(frozen=True)
class Reading:
    """Says how a model reads a document. Both lengths include the prefix and one set of special tokens."""

    max_source_length: int
    window: int
    prefix: str = ""
    picker: Picker | None = None
    passages: bool = False
    """Whether a long document is read as passages from all of it, instead of its first tokens."""


def window_ends(document: str, starts: Sequence[int], room: int, within_names: Collection[int]) -> list[int]:
    """Return the index of the token after each window. `starts` has the first character of each token.

    A window holds at most `room` tokens. It ends at the last sentence in its second half, or else at the last word, and
    never before one of the tokens `within_names`.
    """
    ends = []
    start = 0
    sentences = sentence_spans(document) if len(starts) > room else []
    gaps = {at for (_, end), (following, _) in pairwise(sentences) for at in range(end, following + 1)}
    while len(starts) - start > room:
        free = [at for at in range(start + room, start + room // 2, -1) if at not in within_names]
        between_sentences = (at for at in free if starts[at] in gaps)
        between_words = (at for at in free if _WORD_BEFORE.match(document, starts[at]))
        start = next(chain(between_sentences, between_words, free), start + room)
        ends.append(start)
    return [*ends, len(starts)]
