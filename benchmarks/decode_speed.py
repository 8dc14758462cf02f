"""What a step of decoding with the copy head costs, beside transformers' `generate` on the plain model.

    python benchmarks/decode_speed.py xsum/validation.jsonl

Both start from encoded sources, and write the same number of tokens. They take turns, and the fastest turn counts.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from eros.data.batches import SourceBatch
from eros.data.columns import Columns
from eros.data.examples import examples_of
from eros.data.preparation import prepare
from eros.data.tables import read_table
from eros.generation.beam_search import generate
from eros.generation.options import Decoding
from eros.matmul import choose_matmul_backend
from eros.model.loader import load_model, set_reading
from eros.process import as_command, quiet_libraries
from eros_extraction.loader import load_extractor

TOKENS = 48


def milliseconds_a_token(write: Callable[[], object]) -> float:
    began = time.perf_counter()
    write()
    return 1000 * (time.perf_counter() - began) / TOKENS


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="facebook/bart-base")
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()
    plain = AutoModelForSeq2SeqLM.from_pretrained(args.model, use_kernels=False)
    model = load_model(args.model)
    model.set_head("mixture", relevance=True)
    set_reading(model, min(512, model.backbone.window))
    examples = examples_of(read_table(args.file, Columns()), Columns())[:8]
    sources = [row.source for row in prepare(examples, load_extractor(), model.vocabulary, model.reading)]
    for rows, beams, count in ((1, 1, 10), (8, 1, 4), (8, 4, 2)):
        memory = model.encode(SourceBatch.of(sources[:rows]))
        generation = Decoding(beams, TOKENS, TOKENS).applied_to(model)
        turns = []
        for _ in range(count):
            encoded = {"encoder_outputs": BaseModelOutput(memory.last_hidden_state), "attention_mask": memory.mask}
            both = (
                partial(plain.generate, generation_config=generation, **encoded),
                partial(generate, model, memory, [example.document for example in examples[:rows]], generation),
            )
            turns.append(list(map(milliseconds_a_token, both)))
        theirs, ours = map(min, zip(*turns, strict=True))
        print(
            json.dumps({"rows": rows, "beams": beams, "plain_ms": theirs, "copy_head_ms": ours, "ratio": ours / theirs})
        )


if __name__ == "__main__":
    with as_command():
        main()
