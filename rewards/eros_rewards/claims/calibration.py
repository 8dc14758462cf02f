"""Turns the signals about a claim into the probability that the claim is true."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_EPSILON = 1e-4
"""A model's probability is clamped to at least this far from 0 and 1, beyond which it tells nothing more."""


class Signals(NamedTuple):
    passage: float
    """The passage supports the claim with this probability."""
    contradiction: float = 0.0
    """The best sentence alone contradicts the claim with this probability."""
    names: int = 0
    """This many of the claim's names have a word that the source lacks."""
    values: int = 0
    """This many of the claim's amounts and dates have a numeral that the source lacks."""
    context: bool = False
    """This is true if the claim parts a sentence from its exception, or from what the sentence refers to."""
    chat: bool = False
    """This is true if the source is a short conversation. Only a stored checker of format 3 weighs it."""

    def features(self) -> tuple[float, ...]:
        """Return the features in the order of `Calibration`'s fields, signed so that only the bias can be negative."""
        passage = min(max(self.passage, _EPSILON), 1 - _EPSILON)
        return 1.0, math.log(passage / (1 - passage)), *(-signal for signal in self[1:])


@dataclass(frozen=True)
class Calibration:
    """Holds the weights of a logistic regression on `Signals`. A fit starts from the defaults."""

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


@dataclass(kw_only=True)
class Scoring:
    """Holds the settings by which a checker turns a model's probability into a claim's score and verdict."""

    threshold: float = 0.5
    """A claim is supported from this score up."""
    name_penalty: float | None = None
    """Each name that the source lacks takes this off the log-odds. An unsupported number then fails its claim."""
    calibration: Calibration | None = None
    """This weighs the signals. Without it or `name_penalty`, any entity that the source lacks fails its claim."""
    fail_inventions: bool = False
    """An invented name or number fails its claim, whatever `calibration` makes of it."""
