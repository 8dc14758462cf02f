"""`eros extract`"""

from argparse import Namespace
from dataclasses import asdict

from eros.cli.printing import emit
from eros.cli.reading import read_documents
from eros.data.tables import json_line
from eros.terminal import in_batches
from extraction.loading import DEFAULT_EXTRACTOR, load_extractor


def extract(args: Namespace) -> None:
    examples = read_documents(args)
    extractor = load_extractor(args.extractor or DEFAULT_EXTRACTOR)
    for batch in in_batches(examples, 16, "Extracting entities"):
        for example, entities in zip(batch, extractor([example.document for example in batch]), strict=True):
            if args.json:
                emit(json_line({"id": example.id, "text": example.document, "entities": list(map(asdict, entities))}))
                continue
            emit(f"[{example.id}]" if entities else f"[{example.id}] no entities")
            for entity in entities:
                emit(f"{entity.start:>8} {entity.end:>8}  {entity.label:<12} {' '.join(entity.text.split())}")
