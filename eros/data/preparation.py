"""Examples to what a model reads and is taught, with a count of all that is cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from eros.data.alignment import Source, Target, align_source, align_target
from eros.data.entity_cache import with_entities
from eros.data.examples import Example
from eros.data.vocabulary import Vocabulary
from eros.data.windows import Reading
from eros.terminal import each, log, some
from extraction.entity import Entity, Extractor
from extraction.matching import supports


@dataclass(frozen=True)
class Prepared:
    """An example with its entities, and its document in tokens."""

    example: Example
    source_entities: list[Entity]
    reference_entities: list[Entity]
    source: Source


def prepare(
    examples: Sequence[Example],
    extractor: Extractor,
    vocabulary: Vocabulary,
    reading: Reading,
    tag_sources: bool = True,
) -> list[Prepared]:
    """Tagging documents is the slow part. Without `tag_sources` it is left out, and nothing can be copied."""
    limit, rows = reading.max_source_length, []
    for example, in_document, in_reference in each(with_entities(examples, extractor, tag_sources), "Tokenising"):
        source = align_source(vocabulary, example.document, in_document, reading)
        rows.append(Prepared(example, in_document, in_reference, source))
    report_cuts(rows, [row.source for row in rows], f"documents are cut at max_source_length {limit}")
    return rows


def label(
    rows: Sequence[Prepared], vocabulary: Vocabulary, max_actions: int, supported_only: bool = True
) -> list[Target]:
    """With `supported_only`, the penalty leaves out entities that the part of the source which is read lacks."""
    targets = []
    for row in each(rows, "Labelling"):
        read = row.example.document[: row.source.characters_read]
        entities = [entity for entity in row.reference_entities if not supported_only or supports(read, entity)]
        targets.append(align_target(vocabulary, row.example.summary or "", entities, row.source, max_actions))
    return targets


def report_cuts(rows: Sequence[Prepared], parts: Sequence[Source | Target], what: str) -> None:
    """Warn once for all the documents, or references, that were cut."""
    cut = [(row, part) for row, part in zip(rows, parts, strict=True) if part.tokens_cut]
    if cut:
        mentions = sum(part.mentions_cut for _, part in cut)
        log.warning(
            f"{len(cut)} of {len(rows)} {what}, which drops {sum(part.tokens_cut for _, part in cut)} tokens"
            + (f" and {mentions} entity mentions" if mentions else "")
            + f" ({some((row.example.origin for row, _ in cut), 1)})."
        )
