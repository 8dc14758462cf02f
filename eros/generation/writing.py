"""Prepared rows to summaries, in batches: what inference, validation and rollouts share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from transformers import GenerationConfig

from eros.data.batches import SourceBatch
from eros.data.preparation import Prepared
from eros.extraction.entity import Extractor
from eros.generation.decoding import generate
from eros.generation.repeats import without_repeats
from eros.generation.summary import Summary, trace
from eros.model.spancopy import Memory, SpanCopyModel
from eros.terminal import progress_bar

_BATCHES_SORTED_TOGETHER = 8
_TOKENS_PER_ROW = 2048
"""Longer documents go in smaller batches, so that `batch_size` bounds the memory."""


@dataclass(frozen=True)
class Completion:
    """A row, the actions taken for it, and the summary that they spell."""

    row: Prepared
    actions: list[int]
    summary: Summary
    relevance: Sequence[float] = ()
    """Global Relevance of each copy candidate, if the model has it."""


def in_groups(count: int, batch_size: int, description: str = "Summarizing") -> Iterator[slice]:
    """Runs of rows to write together, under a progress bar. The first are short, so that results come at once."""
    start, batches = 0, 1
    with progress_bar(description, count) as bar:
        while start < count:
            end = min(count, start + batches * batch_size)
            yield slice(start, end)
            bar.update(end - start)
            start, batches = end, min(2 * batches, _BATCHES_SORTED_TOGETHER)


@torch.no_grad()
def write_summaries(
    model: SpanCopyModel,
    extractor: Extractor,
    rows: Sequence[Prepared],
    generation: GenerationConfig,
    batch_size: int,
    decode: Callable[[Sequence[int], Memory], list[list[int]]] | None = None,
) -> list[Completion]:
    """In input order. `decode` gives the actions for row numbers and their encoding, in place of plain decoding."""
    model.eval()
    # Rows of like length are decoded together, to save padding.
    waiting = sorted(range(len(rows)), key=lambda at: len(rows[at].source.ids), reverse=True)
    actions, relevance = dict[int, list[int]](), dict[int, list[float]]()
    while waiting:
        count = max(1, min(batch_size, batch_size * _TOKENS_PER_ROW // len(rows[waiting[0]].source.ids)))
        batch, waiting = waiting[:count], waiting[count:]
        memory = model.encode(SourceBatch.of([rows[at].source for at in batch]).to(model.device))
        taken = decode(batch, memory) if decode else plainly(model, [rows[at] for at in batch], memory, generation)
        actions.update(zip(batch, taken, strict=True))
        if memory.relevance is not None:
            relevance.update(zip(batch, memory.relevance.sigmoid().tolist(), strict=True))
    written = expand_copies(model, extractor, rows, [actions[at] for at in range(len(rows))])
    return [
        replace(item, relevance=relevance.get(at, [])[: len(item.row.source.candidates)])
        for at, item in enumerate(written)
    ]


def plainly(
    model: SpanCopyModel, rows: Sequence[Prepared], memory: Memory, generation: GenerationConfig
) -> list[list[int]]:
    """Each row's actions, without steering."""
    found = zip(rows, generate(model, memory, generation), strict=True)
    return [without_repeats(model, generation, row, actions) for row, actions in found]


def expand_copies(
    model: SpanCopyModel, extractor: Extractor, rows: Sequence[Prepared], actions: Sequence[list[int]]
) -> list[Completion]:
    """Render each row's actions, and trace the entities of the text."""
    rendered = [model.vocabulary.render(taken, row.source.names) for row, taken in zip(rows, actions, strict=True)]
    found = extractor([text for text, _ in rendered])
    written = []
    for row, taken, (text, copies), entities in zip(rows, actions, rendered, found, strict=True):
        traced = trace(entities, row.example.document, copies, row.source.candidates)
        written.append(Completion(row, taken, Summary(text, traced, truncated=model.vocabulary.end_id not in taken)))
    return written
