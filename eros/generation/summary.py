"""A summary with each of its entities traced to the source."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

from eros.data.alignment import Candidate
from eros.data.preparation import Prepared
from eros.data.vocabulary import Copy, Vocabulary
from eros_extraction.entity import Entity, Extractor
from eros_extraction.sentences import Span
from eros_extraction.statements import asserted_entities
from eros_extraction.support import locate, whole_value
from eros_rewards.checks.finding import Finding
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


class Summary(str):
    """The summary's text: a `str` that also has `entities`. In a notebook it shows beside its source."""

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
    _render: ClassVar[Any] = None
    """Set by `eros.notebook`, so that generation need not know of reports."""

    def __new__(
        cls, text: str, entities: Iterable[TracedEntity] = (), truncated: bool = False, unmet: Sequence[str] = ()
    ) -> Self:
        summary = super().__new__(cls, text)
        summary.entities, summary.truncated, summary.unmet = list(entities), truncated, list(unmet)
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
        fields |= {} if self.faithful is None else {"faithful": self.faithful}
        if self.claims is not None:
            fields |= {"verdict": self.verdict, "score": self.score, "claims": list(map(asdict, self.claims))}
        return fields | ({"unmet": self.unmet} if self.unmet else {})

    def _repr_html_(self) -> str | None:
        return type(self)._render(self) if self.provenance and type(self)._render else None


@dataclass(frozen=True)
class Completion:
    """A row, the actions generated for it, the summary that they spell, and what the checks found in that."""

    row: Prepared
    actions: list[int]
    summary: Summary
    findings: Sequence[Finding] = ()
    relevance: Sequence[float] = ()
    """Global Relevance of each copy candidate, if the model has it."""

    def found(self, *kinds: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]


def expand_copies(
    vocabulary: Vocabulary, extractor: Extractor, rows: Sequence[Prepared], actions: Sequence[list[int]]
) -> list[Completion]:
    """Turn each row's actions into text, tag it, and trace its entities to the source."""
    actions = list(map(vocabulary.summary_in, actions))
    rendered = [vocabulary.render(taken, row.source.names) for row, taken in zip(rows, actions, strict=True)]
    found, completions = asserted_entities(extractor, [text for text, _ in rendered]), []
    for row, taken, (text, copies), entities in zip(rows, actions, rendered, found, strict=True):
        traced = trace(text, entities, row.example.document, copies, row.source.candidates)
        completions.append(Completion(row, taken, Summary(text, traced, truncated=vocabulary.end_id not in taken)))
    return completions


def trace(
    summary: str,
    entities: Sequence[Entity],
    document: str,
    copies: Sequence[Copy] = (),
    candidates: Sequence[Candidate] = (),
) -> list[TracedEntity]:
    """Find a summary's entities in its document. One that lies within a copy points at what was copied."""
    traced: list[TracedEntity] = []
    for tagged in entities:
        entity = whole_value(tagged, summary)
        if traced and entity.start < traced[-1].end:  # Both are parts of one value.
            start = traced.pop().start
            entity = replace(entity, text=summary[start : entity.end], start=start)
        place = locate(entity, document)
        copy = next((c for c in copies if place and c.start <= tagged.start and tagged.end <= c.end), None)
        if copy and entity == tagged:
            start = candidates[copy.slot].entity.start + entity.start - copy.start
            place = start, start + len(entity.text)
        source_start, source_end = place or (None, None)
        traced.append(
            TracedEntity(
                **asdict(entity),
                supported=bool(place),
                copied=bool(copy),
                source_start=source_start,
                source_end=source_end,
            )
        )
    return traced
