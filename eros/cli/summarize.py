"""`eros summarize`"""

from argparse import Namespace

from eros.cli.generating import load_summarizer
from eros.cli.printing import emit
from eros.cli.reading import read_documents
from eros.data.tables import json_line
from eros.inference.wishes import wishes_for
from eros.terminal import log, some
from extraction.errors import ErosError


def summarize(args: Namespace) -> None:
    examples = read_documents(args.files, args)
    wishes = wishes_for(len(examples), args.entities, args.exclude, args.focus, args.words)
    summarizer, decoding = load_summarizer(args, args.extractor)
    unsupported, unmet = [], 0
    for example, summary in zip(examples, summarizer._summarize(examples, decoding, wishes), strict=True):
        if args.json:
            emit(json_line({"id": example.id, **summary.to_dict()}))
        else:
            emit(f"[{example.id}]\n{summary}\n" if len(examples) > 1 else summary)
        unsupported += [f"{entity.text!r} in {example.id}" for entity in summary.entities if not entity.supported]
        unmet += bool(summary.unmet)
    if unsupported:
        log.warning(f"entities that their source does not support: {some(unsupported)}.")
    if unmet:
        raise ErosError(
            f"{unmet} of the summaries could not be steered as asked. Raise --max-target-length, or ask less."
        )
