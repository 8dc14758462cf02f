"""Checks a summary's entities against a text that should support them, and against what a user asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from eros_extraction.entity import Entity
from eros_extraction.support import distinct, exact_places, locate, supports
from eros_rewards.checks.finding import Finding

UNSUPPORTED = "unsupported entity"
MISSING = "missing entity"
EXCLUDED = "excluded entity"


@dataclass(frozen=True)
class SupportedEntityCheck:
    """Finds each mention that `source` does not support, by the matching rule."""

    source: str

    def __call__(self, summary: str, entities: Sequence[Entity]) -> list[Finding]:
        return [Finding(UNSUPPORTED, e.text, e.start, e.end) for e in entities if not supports(self.source, e)]

    def score(self, summary: str, entities: Sequence[Entity]) -> float | None:
        """Return the share of the distinct entities that are supported, or None when there are none."""
        unique = distinct(entities)
        return (len(unique) - len(self(summary, unique))) / len(unique) if unique else None


@dataclass(frozen=True)
class RequestedEntityCheck:
    """Finds each name in `requested` that the summary lacks. A name counts only in its requested spelling."""

    requested: Sequence[str]

    def __call__(self, summary: str, entities: Sequence[Entity]) -> list[Finding]:
        missing = (name for name in self.requested if not next(exact_places(name, summary), None))
        return [Finding(MISSING, name, len(summary), len(summary)) for name in missing]


@dataclass(frozen=True)
class ExcludedEntityCheck:
    """Finds the first mention of each name in `excluded`, whether or not the tagger found it."""

    excluded: Sequence[str]

    def __call__(self, summary: str, entities: Sequence[Entity] = ()) -> list[Finding]:
        # Names are matched in any case, and as people, for whom the rule also finds a first name and surname apart.
        places = (
            (name, locate(Entity(name if name.isupper() else name.lower(), "PERSON", 0, len(name)), summary))
            for name in self.excluded
        )
        return [Finding(EXCLUDED, name, *place) for name, place in places if place]
