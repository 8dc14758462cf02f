"""Time the checker beside the plain method: every 300-word window against every sentence, one at a time, in fp32.

Both use the same model and threads, and take turns on batches of rows. eros's time includes tagging and the search for
evidence. `growth` is eros's time on a document of 20,000 words over its time on 2,000 words, so linear growth is 10.
"""

from itertools import cycle, islice
from pathlib import Path

from benchmarks.speed.timing import Figures, first_examples, timed
from eros import Checker
from eros_extraction.sentences import split_sentences
from eros_rewards.claims.entailment import EntailmentModel, load_entailment_model

ROWS = 48
ROWS_PER_TURN = 8
WINDOW_WORDS = 300


def measure(file: Path, name: str | None = None) -> Figures:
    examples = first_examples(file, ROWS, need="prediction")
    documents = [example.document for example in examples]
    summaries = [example.prediction or "" for example in examples]
    checker = Checker(name, device="cpu")
    model = load_entailment_model(name)
    warm_up = "Weights are read from disk when they are first used."
    checker(warm_up, warm_up)
    _check_plainly(model, [warm_up], [warm_up])

    seconds = {"eros": 0.0, "plain": 0.0}
    for start in range(0, ROWS, ROWS_PER_TURN):
        turn = slice(start, start + ROWS_PER_TURN)
        seconds["eros"] += timed(checker, documents[turn], summaries[turn])[1]
        seconds["plain"] += timed(_check_plainly, model, documents[turn], summaries[turn])[1]

    words = " ".join(documents).split()
    # The summaries differ, so that the second call can reuse nothing of the first.
    short = timed(checker, " ".join(islice(cycle(words), 2_000)), f"{summaries[0]} It is so.")[1]
    long = timed(checker, " ".join(islice(cycle(words), 20_000)), f"{summaries[0]} It is so!")[1]
    return {
        "speedup": seconds["plain"] / seconds["eros"],
        "seconds_per_row": {side: total / ROWS for side, total in seconds.items()},
        "growth": long / short,
    }


def _check_plainly(model: EntailmentModel, documents: list[str], summaries: list[str]) -> None:
    for document, summary in zip(documents, summaries, strict=True):
        for claim in split_sentences(summary):
            for window in windows(document):
                model.judgements([window], [claim])


def windows(document: str) -> list[str]:
    words = document.split()
    return [" ".join(words[start : start + WINDOW_WORDS]) for start in range(0, len(words), WINDOW_WORDS)]
