"""Time `--backend ctranslate2` beside transformers' `generate` in fp32, from text to text.

Both truncate, batch and decode alike. eros's time includes finding each summary's entities in its source.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.speed.timing import Figures, first_examples, timed, timed_as_stock
from eros import Summarizer
from eros.evaluation.bootstrap import compare
from eros_rewards.rouge import rouge

ROWS = 40
BATCH = 8
SOURCE_TOKENS = 384
NEW_TOKENS = 64
SEARCH: dict[str, Any] = {"num_beams": 4, "length_penalty": 1.0, "no_repeat_ngram_size": 3}


def measure(file: Path, name: str = "google/flan-t5-base") -> Figures:
    # eros sorts by length to spare padding, so both sides get the rows sorted.
    examples = sorted(first_examples(file, ROWS), key=lambda example: len(example.document))
    documents = [example.document for example in examples]
    summarizer = Summarizer.from_pretrained(name, backend="ctranslate2", max_source_length=SOURCE_TOKENS)
    plain = AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)

    def by_generate(texts: list[str]) -> list[Any]:
        texts = [summarizer.model.settings.source_prefix + text for text in texts]
        inputs = tokenizer(texts, truncation=True, max_length=SOURCE_TOKENS, padding=True, return_tensors="pt")
        written = plain.generate(**inputs, max_new_tokens=NEW_TOKENS, min_length=0, **SEARCH)
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    def by_eros(texts: list[str]) -> list[Any]:
        return summarizer(texts, max_target_length=NEW_TOKENS, min_target_length=0, **SEARCH)

    seconds = {}
    scores = dict[str, Any]()
    for side, write, clock in (("generate", by_generate, timed_as_stock), ("eros", by_eros, timed)):
        write(["The first call loads what is loaded lazily."])
        batches = [clock(write, documents[start : start + BATCH]) for start in range(0, ROWS, BATCH)]
        seconds[side] = sum(spent for _, spent in batches)
        summaries = [summary for batch, _ in batches for summary in batch]
        scores[side] = [
            {"rougeL": 100 * rouge("rougeL", summary, example.summary or "")}
            for summary, example in zip(summaries, examples, strict=True)
        ]
    difference = asdict(compare(scores).systems[1].differences["rougeL"])
    return {"speedup": seconds["generate"] / seconds["eros"], "seconds": seconds, "rougeL_difference": difference}
