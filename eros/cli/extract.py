"""Runs `eros extract`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from eros.cli.inputs import InputFiles, columns_of, open_table
from eros.cli.output import emit
from eros.data.labeled import labeled_texts
from eros.data.tables import json_line
from eros.data.tagger_fit import warn_if_tagger_unfit
from eros.evaluation.spans import span_scores
from eros.terminal import in_batches, one_line
from eros_extraction.entity import Entity, Extractor
from eros_extraction.errors import ErosError
from eros_extraction.loader import load_extractor

_TEXTS_AT_ONCE = 32


def extract(args: Namespace) -> None:
    if args.score:
        _score(args)
        return
    batch = InputFiles(args.files, args)
    examples = batch.examples
    extractor = _extractor(args)
    warn_if_tagger_unfit(examples, extractor)
    for example, entities in zip(examples, _tagged(extractor, [e.document for e in examples]), strict=True):
        if args.json:
            emit(json_line({"id": example.id, "text": example.document, "entities": list(map(asdict, entities))}))
            continue
        emit(f"[{one_line(example.id)}]" + ("" if entities else " no entities"))
        for entity in entities:
            emit(f"{entity.start:>8} {entity.end:>8}  {entity.label:<16} {' '.join(entity.text.split())}")
    batch.close()


def _score(args: Namespace) -> None:
    if not args.files:
        raise ErosError("--score needs a table of labeled spans. Name its file.")
    tables = [open_table(name, args) for name in args.files]
    texts = [text for table in tables for text in labeled_texts(table, columns_of(args), args.skip_blank_rows)]
    scores = span_scores(texts, list(_tagged(_extractor(args), [text.text for text in texts])))
    if args.json:
        emit(json_line(scores))
        return
    width = max(map(len, [*scores["labels"], "all"]))
    emit(f"{'':<{width}}  precision  recall      f1  entities")
    for label, row in [*scores["labels"].items(), ("all", scores)]:
        emit(f"{label:<{width}}  {row['precision']:9.2f}  {row['recall']:6.2f}  {row['f1']:6.2f}  {row['entities']:8}")


def _extractor(args: Namespace) -> Extractor:
    from eros.matmul import choose_matmul_backend  # This imports torch, which a bad file's error can skip.

    choose_matmul_backend()
    return load_extractor(args.extractor, pronouns=True, use_kernels=args.use_kernels)


def _tagged(extractor: Extractor, texts: Sequence[str]) -> Iterator[list[Entity]]:
    for batch in in_batches(texts, _TEXTS_AT_ONCE, "Extracting entities"):
        yield from extractor(batch)
