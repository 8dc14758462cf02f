"""A text with each of its entities and claims traced to the source."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from eros_extraction.entity import Entity
from eros_extraction.sentences import Span
from eros_rewards.claims.scorer import Claim, overall


@dataclass(frozen=True, slots=True)
class TracedEntity(Entity):
    """An entity of a summary. The source offsets are None where the source does not support it."""

    supported: bool
    copied: bool
    source_start: int | None
    source_end: int | None


@dataclass(frozen=True)
class Provenance:
    """What a report shows of the document behind a summary."""

    id: str | int
    document: str
    read: list[Span] | None = None
    """The characters that the model read, if that is known."""
    picked: bool = False
    """Whether a picker chose them."""
    relevance: list[tuple[Entity, float]] = field(default_factory=list)
    """Each copy candidate's first mention with its Global Relevance, if the model has that."""
    privacy_entities: list[Entity] = field(default_factory=list)
    """The document's entities, pronouns included, if the extractor has PD-Sum's labels."""
    copies: list[TracedEntity] = field(default_factory=list)
    """What the copy head wrote, whether or not the tagger found it again in the summary."""


class TracedText(str):
    """All of a `Summary` but how it shows in a notebook, which takes the report that is made from this."""

    entities: list[TracedEntity]
    truncated: bool
    """Whether the length limit stopped it before it ended."""
    unmet: list[str]
    """The entities that were asked for and are missing, or were excluded and are there."""
    faithful: bool | None = None
    """Whether faithful decoding left no unsupported entity; it says nothing of the claims. None if not asked for."""
    claims: list[Claim] | None = None
    """None unless it was verified or checked."""
    provenance: Provenance | None = None
    source_truncated: bool | None = None
    """Whether a part of its document was not read. None unless a `Summarizer` or a `Checker` gave it."""

    def __new__(
        cls, text: str, entities: Iterable[TracedEntity] = (), truncated: bool = False, unmet: Sequence[str] = ()
    ) -> Self:
        summary = super().__new__(cls, text)
        summary.entities = list(entities)
        summary.truncated = truncated
        summary.unmet = list(unmet)
        return summary

    @property
    def verdict(self) -> str | None:
        """`supported`, `unsupported` or `unverified`: that of its worst claim."""
        return None if self.claims is None else overall(self.claims)[0]

    @property
    def score(self) -> float | None:
        """Its weakest claim's, from 0 to 1."""
        return None if self.claims is None else overall(self.claims)[1]

    def to_dict(self) -> dict[str, Any]:
        """The fields that `eros summarize --json` prints after `id`."""
        fields: dict[str, Any] = {"prediction": str(self), "entities": [asdict(entity) for entity in self.entities]}
        if self.source_truncated is not None:
            fields["source_truncated"] = self.source_truncated
        if self.provenance and self.provenance.read is not None:  # A model wrote it.
            fields["truncated"] = self.truncated
        fields |= {} if self.faithful is None else {"faithful": self.faithful}
        if self.claims is not None:
            fields |= {"verdict": self.verdict, "score": self.score, "claims": list(map(asdict, self.claims))}
        return fields | ({"unmet": self.unmet} if self.unmet else {})
