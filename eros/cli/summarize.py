"""`eros summarize`"""

from argparse import Namespace

from eros.cli.generating import load_summarizer
from eros.cli.printing import emit
from eros.cli.reading import read_documents
from eros.data.tables import json_line
from eros.terminal import log, some


def summarize(args: Namespace) -> None:
    examples = read_documents(args)
    summarizer, decoding = load_summarizer(args, args.extractor)
    unsupported = []
    for example, summary in zip(examples, summarizer._summarize(examples, decoding), strict=True):
        if args.json:
            emit(json_line({"id": example.id, **summary.to_dict()}))
        else:
            emit(f"[{example.id}]\n{summary}\n" if len(examples) > 1 else summary)
        unsupported += [f"{entity.text!r} in {example.id}" for entity in summary.entities if not entity.supported]
    if unsupported:
        log.warning(f"entities that their source does not support: {some(unsupported)}.")
