"""Defines a reward value that records which part of a summary earned what."""

from collections.abc import Sequence
from typing import Self


class Credited(float):
    """Holds a reward. Each of `parts` is an offset in the summary, and the part of the reward that is earned there."""

    parts: Sequence[tuple[int, float]]

    def __new__(cls, value: float, parts: Sequence[tuple[int, float]] = ()) -> Self:
        credited = super().__new__(cls, value)
        credited.parts = parts
        return credited

    def scaled(self, factor: float) -> "Credited":
        return Credited(self * factor, [(end, part * factor) for end, part in self.parts])
