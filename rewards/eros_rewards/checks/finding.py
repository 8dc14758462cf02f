"""What every check gives."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from eros_extraction.entity import Entity


class Finding(NamedTuple):
    """A fault at `summary[start:end]`. Something that is missing has an empty span, and `text` names it."""

    kind: str
    text: str
    start: int
    end: int


class Check(Protocol):
    """Built for one document or request, and called on each summary of it."""

    def __call__(self, summary: str, entities: Sequence[Entity]) -> list[Finding]: ...
