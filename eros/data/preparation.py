"""Turns examples into a model's inputs and targets, and counts everything that a length limit cuts."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import regex

from eros.data.alignment import Source, Target, align_source, align_target
from eros.data.entity_cache import with_entities
from eros.data.examples import Example
from eros.data.picker import picked_by_reference
from eros.data.repair import Repaired, repair
from eros.data.vocabulary import Vocabulary
from eros.data.windows import Reading
from eros.terminal import each, log
from eros_extraction.entity import Entity, Extractor
from eros_extraction.language import foreign_language
from eros_extraction.sentences import Span
from eros_extraction.statements import statements
from eros_extraction.support import supports

_LINE_END = regex.compile(r"(?<=[\w%)])(?=[ \t]*\n\s*[^\s\p{Ll}])")
"""Matches the end of a line that has no stop. A line that is only wrapped mostly goes on in lower case."""


@dataclass(frozen=True)
class Prepared:
    """Holds an example with its entities and its tokenized document."""

    example: Example
    source_entities: list[Entity]
    reference_entities: list[Entity]
    source: Source
    target: Target | None = None
    """The reference's labels, for SFT."""


def prepare(
    examples: Sequence[Example],
    extractor: Extractor,
    vocabulary: Vocabulary,
    reading: Reading,
    tag_sources: bool = True,
    truncation: "Truncation | None" = None,
    by_reference: bool = False,
) -> list[Prepared]:
    """Tag and tokenize the examples. Without `tag_sources`, documents are not tagged, and nothing can be copied.

    What is cut is counted in `truncation`, or else reported. With `by_reference`, the reference picks the sentences in
    the picker's place, since a model that is trained on sentences which lack the reference's facts learns to invent.
    """
    counted = truncation or Truncation.of_documents(reading)
    rows = []
    for example, in_document, in_reference in each(with_entities(examples, extractor, tag_sources), "Tokenizing"):
        picked = None
        if by_reference and reading.picker:
            picked = picked_by_reference(example.document, example.summary or "")
        source = align_source(vocabulary, example.document, in_document, reading, picked)
        rows.append(Prepared(example, in_document, in_reference, source))
        counted.count(example.origin, source.tokens_cut, source.mentions_cut)
    if truncation is None:
        counted.report()
    return rows


@dataclass(frozen=True)
class Labeling:
    """Says how references become targets."""

    max_actions: int
    copies: bool = False
    """Whether a source's entity is one label. A model that marginalizes over copies takes token labels alone."""
    supported_only: bool = True
    """Whether the penalty leaves out the entities that the source lacks."""
    repair: bool = False


def label(rows: Sequence[Prepared], vocabulary: Vocabulary, labeling: Labeling, extractor_spec: str) -> list[Target]:
    """Build each row's target. An entity counts as supported only if it is in the text that the model reads."""
    targets = []
    for row in each(rows, "Labeling"):
        read = row.source.text(row.example.document)
        reference = row.example.summary or ""
        entities = row.reference_entities
        if "\n" in reference and "\n" not in vocabulary.text_of(vocabulary.tokenize("a\na")[0]):
            reference, entities = _end_lines_with_stops(reference, entities)
        repaired = Repaired(reference, entities)
        if labeling.repair and not foreign_language(row.example.document):  # Repair knows only English.
            repaired = repair(reference, entities, read, row.example.document, extractor_spec)
        failed = _claim_spans(row.example.failed_claims, repaired.text)
        masked = [*failed, *((entity.start, entity.end) for entity in repaired.masked)]
        penalized = [entity for entity in repaired.entities if not labeling.supported_only or supports(read, entity)]
        target = align_target(
            vocabulary, repaired.text, penalized, row.source, labeling.max_actions, labeling.copies, masked
        )
        targets.append(replace(target, repairs=repaired.repairs))
    return targets


def _claim_spans(claims: Sequence[str], reference: str) -> list[Span]:
    """Return the spans of the statements that are most like `claims`, which may have been edited since their check."""
    found = {s.span: reference[slice(*s.span)] for s in statements(reference)} if claims else {}
    closest = {text for claim in claims for text in get_close_matches(claim, list(found.values()), n=1, cutoff=0)}
    return [span for span, text in found.items() if text in closest]


def _end_lines_with_stops(reference: str, entities: Sequence[Entity]) -> tuple[str, list[Entity]]:
    """End each line with a full stop, so that a model without line breaks does not learn to run lines together."""
    ends = [end.start() for end in _LINE_END.finditer(reference)]
    shifts = (bisect_right(ends, entity.start) for entity in entities)
    moved = [replace(e, start=e.start + by, end=e.end + by) for e, by in zip(entities, shifts, strict=True)]
    return _LINE_END.sub(".", reference), moved


@dataclass
class Truncation:
    """Counts what a length limit drops, so that one warning covers all the documents, or all the references."""

    what: str
    rows: int = 0
    cut: int = 0
    tokens: int = 0
    mentions: int = 0
    first: str = ""

    @classmethod
    def of_documents(cls, reading: Reading) -> "Truncation":
        how = "read in chosen passages, to fit" if reading.passages else "cut at"
        return cls(f"documents are {how} max_source_length {reading.max_source_length}")

    def count(self, origin: str, tokens_cut: int, mentions_cut: int) -> None:
        self.rows += 1
        if tokens_cut:
            self.cut += 1
            self.first = self.first or origin
            self.tokens += tokens_cut
            self.mentions += mentions_cut

    def report(self) -> None:
        if self.cut:
            lost = f"{self.tokens} tokens" + (f" and {self.mentions} entity mentions" if self.mentions else "")
            others = f"; and {self.cut - 1} more" if self.cut > 1 else ""
            log.warning(f"{self.cut} of {self.rows} {self.what}, which drops {lost} ({self.first}{others}).")
