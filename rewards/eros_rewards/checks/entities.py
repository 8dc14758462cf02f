"""Checks a summary's entities against a text that should support them, and against what a user asked for."""

from collections.abc import Sequence

from eros_extraction.entity import Entity
from eros_extraction.sentences import Span
from eros_extraction.support import distinct, exact_places, locate, supports


def supported_share(entities: Sequence[Entity], source: str) -> float | None:
    """Return the share of the distinct entities that `source` supports, or None when there are no entities."""
    unique = distinct(entities)
    return sum(supports(source, entity) for entity in unique) / len(unique) if unique else None


def missing_names(summary: str, requested: Sequence[str]) -> list[str]:
    """Return each name in `requested` that the summary lacks. A name counts only in its requested spelling."""
    return [name for name in requested if not next(exact_places(name, summary), None)]


def excluded_mentions(summary: str, excluded: Sequence[str]) -> list[tuple[str, Span]]:
    """Return each name in `excluded` that the summary has, with its first place. The summary need not be tagged."""
    # Names are matched in any case, and as people, for whom the rule also finds a first name and surname apart.
    people = (Entity(name if name.isupper() else name.lower(), "PERSON", 0, len(name)) for name in excluded)
    return [(name, place) for name, person in zip(excluded, people, strict=True) if (place := locate(person, summary))]
