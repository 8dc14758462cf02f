"""Measure how the time and the memory of one summary grow with its document.

The file's documents are joined, and cut to each length. Each length runs in a new process, and its time includes
tagging. Memory is the peak above that of the loaded model.
"""

import threading
from pathlib import Path

import psutil

from benchmarks.speed.timing import Figures, first_examples, in_new_process, timed
from eros import Summarizer

ROWS = 40
SOURCE_TOKENS = (2_000, 20_000)
NEW_TOKENS = 100


def measure(file: Path, name: str = "facebook/bart-base") -> Figures:
    text = "\n".join(example.document for example in first_examples(file, ROWS))
    short, long = (in_new_process(_summarize, text, name, tokens) for tokens in SOURCE_TOKENS)
    return {"short": short, "long": long, "growth": {figure: long[figure] / short[figure] for figure in short}}


def _summarize(text: str, name: str, tokens: int) -> Figures:
    summarizer = Summarizer.from_pretrained(name, device="cpu", max_source_length=tokens + 8)
    _, offsets = summarizer.model.vocabulary.tokenize(text[: 20 * tokens])
    document = text[: offsets[tokens][0]]
    summarizer("Weights are read from disk when they are first used.", max_target_length=4)
    process = psutil.Process()
    done = threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    _, seconds = timed(summarizer, document, num_beams=1, min_target_length=NEW_TOKENS, max_target_length=NEW_TOKENS)
    done.set()
    return {"tokens": tokens, "seconds": seconds, "megabytes": (max(sizes) - sizes[0]) / 2**20}
