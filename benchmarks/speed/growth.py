"""Measure how time grows with ten times the rows, the document or the summary. Linear growth is 10.

The file's documents are joined, and cut to each length. Decoding is greedy, and the times include tagging.
The summary's length is timed on two rows. One row is copied ahead, so its time follows how much of it is quoted.
"""

from pathlib import Path

from benchmarks.speed.timing import DEFAULT_MODEL, Figures, first_examples, timed
from eros import Checker, Summarizer

ROWS = 40
WORDS = 1500


def measure(file: Path, name: str = DEFAULT_MODEL) -> Figures:
    words = " ".join(example.document for example in first_examples(file, ROWS)).split(" ")
    summarizer = Summarizer.from_pretrained(name, device="cpu", max_source_length=20 * WORDS)
    checker = Checker(device="cpu")

    def text(length: int) -> str:
        """Return words that no earlier call has had, so that nothing is cached."""
        return " ".join(words.pop(0) for _ in range(length))

    def summarize(rows: int, length: int, tokens: int) -> float:
        documents = [text(length) for _ in range(rows)]
        return timed(summarizer, documents, num_beams=1, min_target_length=tokens, max_target_length=tokens)[1]

    def check(length: int) -> float:
        return timed(checker, text(length), "The company never sells the addresses of its customers.")[1]

    summarize(1, 20, 4)  # Weights are read from disk when they are first used.
    check(20)
    return {
        "rows": summarize(20, 100, 20) / summarize(2, 100, 20),
        "document": summarize(1, 10 * WORDS, 20) / summarize(1, WORDS, 20),
        "summary": summarize(2, 200, 400) / summarize(2, 200, 40),
        "checked_document": check(10 * WORDS) / check(WORDS),
    }
