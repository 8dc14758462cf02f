"""Defines the interface of a check, and the findings that a check returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eros_extraction.entity import Entity


class Finding(NamedTuple):
    """Marks a fault at `summary[start:end]`. Something that is missing has an empty span, and `text` names it."""

    kind: str
    text: str
    start: int
    end: int


Check = Callable[[str, Sequence[Entity]], list[Finding]]
"""A check is built for one document or request, and is called on each summary with the summary's entities."""
