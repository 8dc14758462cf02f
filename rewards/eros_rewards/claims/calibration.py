"""From what was found about a claim to the probability that it is true."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_SUREST = 1e-4
"""Nearer to 0 or 1 than this, a model's probability tells nothing more."""


class Signals(NamedTuple):
    passage: float
    """The probability that the passage supports the claim."""
    contradiction: float = 0.0
    """The probability that the best sentence alone contradicts it."""
    names: int = 0
    """How many of its names have a word that the source nowhere has."""
    values: int = 0
    """Likewise for amounts and dates, with a numeral."""
    context: bool = False
    """Whether it takes a sentence out of its context: from its exception, or from what it points to."""
    chat: bool = False
    """Whether the source is a short conversation, where the model is lenient."""

    def features(self) -> tuple[float, ...]:
        """In the order of `Calibration`'s fields, and signed so that no weight but the bias is negative."""
        passage = min(max(self.passage, _SUREST), 1 - _SUREST)
        return 1.0, math.log(passage / (1 - passage)), *(-doubt for doubt in self[1:])


@dataclass(frozen=True)
class Calibration:
    """The weights of a logistic regression on `Signals`. The defaults are where a fit starts."""

    bias: float = 0.0
    passage: float = 1.0
    contradiction: float = 0.0
    names: float = 2.0
    values: float = 4.0
    context: float = 6.0
    chat: float = 0.0

    def __call__(self, signals: Signals) -> float:
        log_odds = math.fsum(w * x for w, x in zip(vars(self).values(), signals.features(), strict=True))
        return (1 + math.tanh(log_odds / 2)) / 2
