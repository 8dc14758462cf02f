"""Whether steering holds on real documents, and what it costs in ROUGE.

    python benchmarks/steering.py xsum/test.jsonl --model runs/xsum-ppo

For each document it asks for two of its entities, drawn at random from those that the plain summary lacks, and
excludes the plain summary's first entity. Then it asks for a length, and for a label.
"""

import argparse
import json
import logging
import random
from pathlib import Path
from statistics import fmean

from eros import Summarizer, Summary, supports
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.preparation import prepare
from eros.data.tables import read_table
from eros.matmul import choose_matmul_backend
from eros_rewards.rouge import rouge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--words", type=int, default=35)
    parser.add_argument("--focus", default="PERSON")
    args = parser.parse_args()
    choose_matmul_backend()
    logging.getLogger("eros").setLevel(logging.ERROR)
    examples = examples_of(read_table(args.file, Columns()), Columns(), need=["summary"])[: args.rows]
    documents = [example.document for example in examples]
    summarizer = Summarizer.from_pretrained(args.model, batch_size=25)
    model = summarizer.model
    model.backbone.freeze_encoder(cache_gigabytes=4)

    def report(name: str, summaries: list[Summary], **more: object) -> None:
        pairs = [(str(summary), example.summary or "") for summary, example in zip(summaries, examples, strict=True)]
        scores = {kind: 100 * fmean(rouge(kind, *pair) for pair in pairs) for kind in ("rouge1", "rouge2", "rougeL")}
        scores["words"] = fmean(len(summary.split()) for summary in summaries)
        scores[args.focus] = fmean(sum(e.label == args.focus for e in summary.entities) for summary in summaries)
        scores["unfinished"] = sum(summary.truncated for summary in summaries)
        print(json.dumps({"steering": name, **scores, **more, "first": summaries[:5]}), flush=True)

    plain = summarizer(documents)
    report("none", plain)
    rng, wanted, unwanted = random.Random(0), [], [summary.entities[:1] for summary in plain]
    for row, summary in zip(
        prepare(examples, summarizer.extractor, model.vocabulary, model.reading), plain, strict=True
    ):
        names = [n for n in row.source.names if n not in summary and not any(supports(n, e) for e in summary.entities)]
        wanted.append(rng.sample(names, min(2, len(names))))
    steered = summarizer(documents, entities=wanted, exclude=[[e.text for e in entities] for entities in unwanted])
    report(
        "entities and exclude",
        steered,
        asked=sum(map(len, wanted)),
        missing=sum(name not in text for names, text in zip(wanted, steered, strict=True) for name in names),
        excluded=sum(map(len, unwanted)),
        present=sum(supports(text, e) for entities, text in zip(unwanted, steered, strict=True) for e in entities),
    )
    sized = summarizer(documents, words=args.words)
    report(f"words {args.words}", sized, mean_miss=fmean(abs(len(text.split()) - args.words) for text in sized))
    report(f"focus {args.focus}", summarizer(documents, focus=args.focus))


if __name__ == "__main__":
    main()
