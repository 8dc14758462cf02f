"""Prepared rows to summaries, in batches: what inference, validation and rollouts share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from transformers import GenerationConfig

from eros.data.batches import SourceBatch
from eros.data.preparation import Prepared
from eros.inference.decoding import generate
from eros.inference.summary import Summary, trace
from eros.model.spancopy import SpanCopyModel
from eros.terminal import progress_bar
from extraction.entity import Extractor

_BATCHES_SORTED_TOGETHER = 8
_TOKENS_PER_ROW = 2048
"""Longer documents go in smaller batches, so that `batch_size` bounds the memory."""


@dataclass(frozen=True)
class Written:
    """A row, the actions taken for it, and the summary that they spell."""

    row: Prepared
    actions: list[int]
    summary: Summary


def write_summaries(
    model: SpanCopyModel,
    extractor: Extractor,
    rows: Sequence[Prepared],
    generation: GenerationConfig,
    batch_size: int,
    decode: Callable[[Sequence[int]], list[list[int]]] | None = None,
) -> Iterator[Written]:
    """Yield in input order. `decode` gives the actions for a batch of row numbers, in place of plain decoding."""

    def plainly(numbers: Sequence[int]) -> list[list[int]]:
        return generate(model, SourceBatch.of([rows[at].source for at in numbers]).to(model.device), generation)

    model.eval()
    group = batch_size * _BATCHES_SORTED_TOGETHER
    with progress_bar("Summarising", len(rows)) as bar:
        for start in range(0, len(rows), group):
            numbers = range(len(rows))[start : start + group]
            # Neighbouring rows of like length are decoded together, to save padding.
            waiting = sorted(numbers, key=lambda at: len(rows[at].source.ids), reverse=True)
            actions: dict[int, list[int]] = {}
            while waiting:
                count = max(1, min(batch_size, batch_size * _TOKENS_PER_ROW // len(rows[waiting[0]].source.ids)))
                batch, waiting = waiting[:count], waiting[count:]
                actions.update(zip(batch, (decode or plainly)(batch), strict=True))
                bar.update(len(batch))
            yield from spell_out(model, extractor, rows[start : start + group], [actions[at] for at in numbers])


def spell_out(
    model: SpanCopyModel, extractor: Extractor, rows: Sequence[Prepared], actions: Sequence[list[int]]
) -> list[Written]:
    """Render each row's actions, and trace the entities of the text."""
    rendered = [model.vocabulary.render(taken, row.source.names) for row, taken in zip(rows, actions, strict=True)]
    found = extractor([text for text, _ in rendered])
    written = []
    for row, taken, (text, copies), entities in zip(rows, actions, rendered, found, strict=True):
        traced = trace(entities, row.example.document, copies, row.source.candidates)
        written.append(Written(row, taken, Summary(text, traced, truncated=model.vocabulary.end_id not in taken)))
    return written
