"""Time a step of decoding with the copy head, beside transformers' `generate` on the plain model.

Both start from encoded sources, and write the same number of tokens. They take turns, and each one's fastest turn
counts. The speed-up is that of the last case, which is how `eros summarize` decodes a table.
"""

from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.speed.timing import Figures, first_examples, timed
from eros.data.batches import SourceBatch
from eros.data.preparation import prepare
from eros.generation.beam_search import generate
from eros.generation.options import Decoding
from eros.model.loader import load_model, set_reading
from eros_extraction.loader import load_extractor

TOKENS = 48
CASES = ((1, 1, 10), (8, 1, 4), (8, 4, 2))  # Documents, beams and turns.


@torch.no_grad()
def measure(file: Path, name: str = "facebook/bart-base") -> Figures:
    plain = AutoModelForSeq2SeqLM.from_pretrained(name, use_kernels=False)
    model = load_model(name)
    model.set_head("mixture", relevance=True)
    set_reading(model, min(512, model.backbone.window))
    examples = first_examples(file, 8)
    sources = [row.source for row in prepare(examples, load_extractor(), model.vocabulary, model.reading)]
    cases = []
    for rows, beams, turns in CASES:
        documents = [example.document for example in examples[:rows]]
        memory = model.encode(SourceBatch.of(sources[:rows]))
        generation = Decoding(beams, TOKENS, TOKENS).applied_to(model)
        theirs = []
        ours = []
        for _ in range(turns):
            encoded = {"encoder_outputs": BaseModelOutput(memory.last_hidden_state), "attention_mask": memory.mask}
            theirs.append(timed(plain.generate, generation_config=generation, **encoded)[1])
            ours.append(timed(generate, model, memory, documents, generation)[1])
        milliseconds = {"plain_ms": 1000 * min(theirs) / TOKENS, "eros_ms": 1000 * min(ours) / TOKENS}
        cases.append({"documents": rows, "beams": beams, **milliseconds})
    return {"speedup": cases[-1]["plain_ms"] / cases[-1]["eros_ms"], "cases": cases}
