"""`eros extract`"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from eros.cli.printing import emit
from eros.cli.reading import columns_of, open_table, read_documents
from eros.data.labelled import labelled_texts
from eros.data.tables import json_line
from eros.evaluation.spans import span_scores
from eros.process import quieten_libraries
from eros.terminal import in_batches
from extraction.entity import Entity
from extraction.loading import DEFAULT_EXTRACTOR, load_extractor


def extract(args: Namespace) -> None:
    if args.score:
        _score(args)
        return
    examples = read_documents(args.files, args)
    for example, entities in zip(examples, _tagged(args, [e.document for e in examples]), strict=True):
        if args.json:
            emit(json_line({"id": example.id, "text": example.document, "entities": list(map(asdict, entities))}))
            continue
        emit(f"[{example.id}]" if entities else f"[{example.id}] no entities")
        for entity in entities:
            emit(f"{entity.start:>8} {entity.end:>8}  {entity.label:<16} {' '.join(entity.text.split())}")


def _score(args: Namespace) -> None:
    tables = [open_table(name, args) for name in args.files]
    texts = [text for table in tables for text in labelled_texts(table, columns_of(args), args.skip_blank_rows)]
    scores = span_scores(texts, list(_tagged(args, [text.text for text in texts])))
    if args.json:
        emit(json_line(scores))
        return
    width = max(map(len, [*scores["labels"], "all"]))
    emit(f"{'':<{width}}  precision  recall      f1  entities")
    for label, row in [*scores["labels"].items(), ("all", scores)]:
        emit(f"{label:<{width}}  {row['precision']:9.2f}  {row['recall']:6.2f}  {row['f1']:6.2f}  {row['entities']:8}")


def _tagged(args: Namespace, texts: Sequence[str]) -> Iterator[list[Entity]]:
    quieten_libraries()
    extractor = load_extractor(args.extractor or DEFAULT_EXTRACTOR, pronouns=True)
    # About 100,000 characters at a time: enough short rows to batch well, and few long ones to wait for.
    size = max(1, min(256, 100_000 * len(texts) // sum(map(len, texts))))
    for batch in in_batches(texts, size, "Extracting entities"):
        yield from extractor(batch)
