"""How the time and memory of one summary grow with the document. Each length runs in a process of its own.

    python benchmarks/long_documents.py policies.csv --model runs/sft

The file's documents are joined, and cut to each length. Tagging is timed too. Memory is the peak, less what the
loaded model takes.
"""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
import threading
import time
from pathlib import Path

import psutil

from eros import Summarizer
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.tables import read_table

NEW_TOKENS = 100


def measure(path: Path, model: str, tokens: int) -> dict[str, float]:
    logging.getLogger("eros").setLevel(logging.ERROR)
    summarizer = Summarizer.from_pretrained(model, device="cpu", max_source_length=tokens + 8)
    joined = "\n".join(example.document for example in examples_of(read_table(path, Columns()), Columns()))
    joined = joined[: 20 * tokens]
    document = joined[: summarizer.model.vocabulary.tokenize(joined)[1][tokens][0]]
    summarizer("Weights are read from disk when they are first used.", max_target_length=4)
    process = psutil.Process()
    done = threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    summarizer(document, num_beams=1, min_target_length=NEW_TOKENS, max_target_length=NEW_TOKENS)
    seconds = time.perf_counter() - start
    done.set()
    return {"tokens": tokens, "seconds": seconds, "megabytes": (max(sizes) - sizes[0]) / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tokens", type=int, nargs=2, default=[2_000, 20_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EROS_CACHE"] = cache
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            short, long = (pool.apply(measure, (args.file, args.model, tokens)) for tokens in args.tokens)
    print(json.dumps({"short": short, "long": long, "growth": {name: long[name] / short[name] for name in short}}))


if __name__ == "__main__":
    main()
