"""Splits a long document into windows that the encoder can take, each ending with a sentence where it can."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import regex

from eros.data.picking import Picker

MAX_SOURCE_LENGTH = 32_768
"""The decoder keeps keys and values for every source token, in every layer and beam. This bounds that memory."""

_SENTENCE_BEFORE = regex.compile(r"""(?<=[.!?…]["'”’)\]*_]*)\s|(?<=[.!?…]["'”’)\]*_]*\s+)|(?<=[\n。！？।])|\n""")
_WORD_BEFORE = regex.compile(r"\s|(?<=\s)")


@dataclass(frozen=True)
class Reading:
    """How a model reads a document. Both lengths count one set of special tokens, and the prefix."""

    max_source_length: int
    window: int
    prefix: str = ""
    picker: Picker | None = None


def window_ends(document: str, starts: Sequence[int], room: int, within_names: Collection[int]) -> list[int]:
    """For each window, the token after its last. `starts` is the first character of each token.

    A window holds at most `room` tokens. It ends at the last sentence in its second half, or else the last word,
    and not before any of the tokens `within_names`.
    """
    ends, start = [], 0
    while len(starts) - start > room:
        free = [at for at in range(start + room, start + room // 2, -1) if at not in within_names]
        between = (
            at for pattern in (_SENTENCE_BEFORE, _WORD_BEFORE) for at in free if pattern.match(document, starts[at])
        )
        start = next(between, free[0] if free else start + room)
        ends.append(start)
    return [*ends, len(starts)]
