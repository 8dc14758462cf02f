"""Time `Summarizer` beside transformers' `generate`, with one model's weights and decoding options, in fp32.

Both read the same tokens of each document. eros's time is from text to text, and includes tagging and tracing names.
The other side is given its token ids, in batches of 8, and eros's n-gram blocking, which spares names.
"""

from pathlib import Path
from typing import Any

from transformers import AutoModelForSeq2SeqLM

from benchmarks.speed.flops import bart_flops, side_by_side
from benchmarks.speed.timing import DEFAULT_MODEL, Figures, first_examples, timed, timed_as_stock
from eros import Summarizer
from eros.data.examples import Example
from eros.data.preparation import prepare
from eros.generation.options import Decoding
from eros.generation.processors.repetition import repetition_processors

BATCH = 8
TABLE_ROWS = 16
POLICIES = 4


class Sides:
    def __init__(self, name: str, beams: int) -> None:
        self.plain = AutoModelForSeq2SeqLM.from_pretrained(name)
        self.summarizer = Summarizer.from_pretrained(name, device="cpu", batch_size=BATCH)
        self.summarizer.model.reads_passages = False
        self.beams = beams
        self.compare([[Example(0, "Weights are read from disk when they are first used.", "")]], max_new_tokens=2)

    def compare(self, calls: list[list[Example]], max_new_tokens: int | None = None) -> Figures:
        """Have the sides take turns at the `calls`, and count the summaries that are the same."""
        summarizer = self.summarizer
        model = summarizer.model
        other = eros = flops = same = 0.0
        for examples in calls:
            rows = prepare(examples, summarizer.extractor, model.vocabulary, model.reading)
            sources = [row.source.ids.tolist()[: model.backbone.window] for row in rows]
            documents = [example.document for example in examples]
            written, seconds = timed_as_stock(self._generate, sources, documents, max_new_tokens)
            other += seconds
            ours, seconds = timed(summarizer, documents, num_beams=self.beams, max_target_length=max_new_tokens)
            eros += seconds
            for source, theirs, summary in zip(sources, written, ours, strict=True):
                same += theirs.split() == summary.split()
                tokens = len(model.vocabulary.tokenize(summary)[0])
                flops += sum(bart_flops(self.plain.config, len(source), tokens, self.beams))
        return side_by_side(other, eros, flops) | {"rows": sum(map(len, calls)), "same_text": same}

    def _generate(self, sources: list[list[int]], documents: list[str], max_new_tokens: int | None) -> list[str]:
        tokenizer = self.summarizer.model.vocabulary.tokenizer
        # Passed as an argument, the config would get the checkpoint's own minimum length, which eros drops.
        generation = Decoding(self.beams, max_new_tokens).applied_to(self.summarizer.model)
        self.plain.generation_config = generation
        written = list[Any]()
        for start in range(0, len(sources), BATCH):
            inputs = tokenizer.pad({"input_ids": sources[start : start + BATCH]}, return_tensors="pt")
            rules = repetition_processors(generation, tokenizer, documents[start : start + BATCH])
            written += self.plain.generate(**inputs, logits_processor=rules, no_repeat_ngram_size=0).tolist()
        return tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def table(file: Path, name: str = DEFAULT_MODEL) -> Figures:
    """Summarize a table with 4 beams. `one_row` is a request for one more document."""
    *examples, single = first_examples(file, TABLE_ROWS + 1)
    sides = Sides(name, beams=4)
    return sides.compare([examples]) | {"one_row": sides.compare([[single]])}


def policy(file: Path, name: str = DEFAULT_MODEL) -> Figures:
    """Summarize policies one at a time, greedily."""
    return Sides(name, beams=1).compare([[example] for example in first_examples(file, POLICIES)])
