"""Defines a text whose entities and claims are traced to its source."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from eros_extraction.entity import Entity
from eros_extraction.sentences import Span
from eros_rewards.claims.scorer import Claim, overall


@dataclass(frozen=True, slots=True)
class TracedEntity(Entity):
    """Describes an entity of a summary. The source offsets are None if the source does not support the entity."""

    supported: bool
    copied: bool
    source_start: int | None
    source_end: int | None


def supported_entities(stored: Iterable[dict[str, Any]]) -> list[Entity]:
    """Return the entities of a row's stored `entities` that its source supported."""
    return [Entity(e["text"], e["label"], e["start"], e["end"]) for e in stored if e["supported"]]


@dataclass(frozen=True)
class Provenance:
    """Holds what a report shows of the document behind a summary."""

    id: str | int
    document: str
    read: list[Span] | None = None
    """The characters that the model read, if that is known."""
    picked: bool = False
    """Whether a picker chose the characters in `read`."""
    relevance: list[tuple[Entity, float]] = field(default_factory=list)
    """Each copy candidate's first mention with its Global Relevance, if the model predicts relevance."""
    privacy_entities: list[Entity] = field(default_factory=list)
    """The document's entities, pronouns included, if the extractor has PD-Sum's labels."""
    copies: list[TracedEntity] = field(default_factory=list)
    """The names that the copy head wrote, whether or not the tagger found them again in the summary."""


class TracedText(str):
    """Holds the data of a `Summary`. The subclass adds the notebook view, since reports are built on this class."""

    entities: list[TracedEntity]
    truncated: bool
    """Whether the length limit stopped the summary before its end."""
    unmet: list[str]
    """The entities that were asked for and are missing, or were excluded and are there."""
    faithful: bool | None = None
    """Whether faithful decoding left no unsupported entity; it says nothing of the claims. None if not asked for."""
    claims: list[Claim] | None = None
    """The summary's claims, or None unless the summary was verified or checked."""
    provenance: Provenance | None = None
    source_truncated: bool | None = None
    """Whether a part of the document was not read. None unless a `Summarizer` or a `Checker` made the summary."""
    unanswered: bool = False
    """Whether a model behind a server gave no answer, so that the text is empty."""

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
        """Return the verdict of the summary's worst claim: `supported`, `unsupported` or `unverified`."""
        return None if self.claims is None else overall(self.claims)[0]

    @property
    def score(self) -> float | None:
        """Return the score of the summary's weakest claim, from 0 to 1."""
        return None if self.claims is None else overall(self.claims)[1]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `eros summarize --json` prints after `id`."""
        fields: dict[str, Any] = {"prediction": str(self), "entities": [asdict(entity) for entity in self.entities]}
        if self.source_truncated is not None:
            fields["source_truncated"] = self.source_truncated
        if self.provenance and self.provenance.read is not None:  # A model wrote the summary.
            fields["truncated"] = self.truncated
        fields |= {} if self.faithful is None else {"faithful": self.faithful}
        fields |= {"unanswered": True} if self.unanswered else {}
        if self.claims is not None:
            fields |= {"verdict": self.verdict, "score": self.score, "claims": list(map(asdict, self.claims))}
        return fields | ({"unmet": self.unmet} if self.unmet else {})
