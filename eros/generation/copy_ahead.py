"""Decodes several tokens in one pass where a summary quotes its source, as in prompt lookup decoding (Saxena, 2023).

A pass over one row is bound by reading the decoder's weights, so it can score a guessed continuation at little cost.
The search still chooses each token from the model's own distribution. A guess changes only the time.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from torch import Tensor, cat
from transformers import Cache

from eros.model.memory import Memory
from eros.model.spancopy import SpanCopyModel

_GUESSES = (0, 3, 7, 7, 7, 15)
"""A pass guesses this many tokens, by how many of the summary's last tokens match the source."""


def continuation(source: np.ndarray, written: Sequence[int]) -> list[int]:
    """Return the tokens that follow the longest match of the end of `written` in `source`."""
    ends = np.arange(len(source) + 1)
    matched = 0
    for token in reversed(written):
        longer = ends[ends > matched]
        longer = longer[source[longer - matched - 1] == token]
        if not len(longer):
            break
        ends = longer
        matched += 1
    return source[ends[0] :][: _GUESSES[min(matched, len(_GUESSES) - 1)]].tolist()


class CopyAhead:
    """Gives one row's next distribution, and runs the model only when the search has left the last guess."""

    def __init__(self, model: SpanCopyModel, source: Sequence[int], max_steps: int) -> None:
        self.model = model
        self.source = np.asarray(source)
        self.max_steps = max_steps
        self.ahead = deque[tuple[int, Tensor]]()
        """Each guessed token is in the cache, and stands here with the log-probabilities of the action after it."""

    def __call__(self, previous: Tensor, memory: Memory, cache: Cache) -> Tensor:
        """Return the log-probabilities [1, V + E] after the decoder's inputs `previous` [1, T]."""
        written = previous[0].tolist()
        if self.ahead and self.ahead[0][0] == written[-1]:
            return self.ahead.popleft()[1]
        cache.crop(-len(self.ahead))
        guess = continuation(self.source, written)[: self.max_steps - len(written)]
        guessed = cat([previous, previous.new_tensor([guess])], dim=1)
        first, *later = self.model.steps(guessed, memory, cache, 1 + len(guess)).split(1)
        self.ahead = deque(zip(guess, later, strict=True))
        return first
