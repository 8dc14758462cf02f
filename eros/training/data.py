"""A run's examples to stored rows: tagged and tokenized, and for SFT labeled."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

from eros.data.examples import Example, Examples
from eros.data.preparation import Prepared, Truncation, label, prepare
from eros.data.store import Stored, stored
from eros.extraction.entity import Extractor
from eros.model.spancopy import SpanCopyModel
from eros.terminal import no_bars


def stored_rows(
    examples: Examples,
    model: SpanCopyModel,
    extractor: Extractor,
    tag_sources: bool,
    supported_only: bool | None,
    by_reference: bool = False,
) -> Stored[Prepared]:
    """`supported_only` is that of the entity penalty; with None, the rows get no targets. What is cut is reported."""
    vocabulary, reading = model.vocabulary, model.reading
    actions = None if supported_only is None else model.actions_within(model.max_target_length)
    limits = (
        Truncation.of_documents(reading),
        Truncation(f"references are cut at max_target_length {model.max_target_length}"),
    )

    def build(batch: list[Example]) -> tuple[list[Prepared], Any]:
        documents, references = Truncation(""), Truncation("")
        with no_bars():
            rows = prepare(batch, extractor, vocabulary, reading, tag_sources, documents, by_reference)
            targets = label(rows, vocabulary, actions, bool(supported_only)) if actions else []
        for at, target in enumerate(targets):
            references.count(rows[at], target)
            rows[at] = replace(rows[at], target=target)
        return rows, [asdict(documents), asdict(references)]

    tokenizer = hashlib.sha256(vocabulary.tokenizer.backend_tokenizer.to_str().encode()).hexdigest()
    tokens = tokenizer, vocabulary.size, vocabulary.end_id, sorted(vocabulary.tokenizer.all_special_ids)
    settings = tokens, reading, extractor.fingerprint, tag_sources, actions, supported_only, by_reference
    rows = stored(examples, settings, build)
    for at, truncation in enumerate(limits):
        for notes in rows.notes:
            truncation.add(Truncation(**notes[at]))
        truncation.report()
    return rows
