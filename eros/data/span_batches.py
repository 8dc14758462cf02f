"""Labeled texts to batches of sentences with a class for each span."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

from eros.data.labeled import Labeled
from eros.terminal import each, log, some
from eros_extraction.eepd.model import EEPD, NONE, SentenceBatch
from eros_extraction.eepd.sentences import Sentence
from eros_extraction.errors import ErosError

_BATCHES_SORTED_TOGETHER = 6


class LabeledSentence(NamedTuple):
    sentence: Sentence
    spans: list[tuple[int, int, int]]
    """Each entity's first word, the number of words after it, and its class."""


def label_sentences(model: EEPD, texts: Sequence[Labeled]) -> list[LabeledSentence]:
    """Warns of the entities that no span can be: too long, across two sentences, or part of a word."""
    settings = model.settings
    labeled = []
    lost = []
    for text in each(texts, "Tokenizing"):
        sentences = [LabeledSentence(sentence, []) for sentence in model.reader(text.text)]
        words = [(at, n, span) for at, item in enumerate(sentences) for n, span in enumerate(item.sentence.words)]
        starts, ends = ({span[side]: (at, n) for at, n, span in words} for side in (0, 1))
        for entity in text.entities:
            first = starts.get(entity.start)
            last = ends.get(entity.end)
            if first and last and first[0] == last[0] and last[1] - first[1] < settings.max_span_words:
                kind = NONE + 1 + settings.labels.index(entity.label)
                sentences[first[0]].spans.append((first[1], last[1] - first[1], kind))
            else:
                lost.append(text.origin)
        labeled += sentences
    total = sum(len(text.entities) for text in texts)
    why = f"longer than max_span_words {settings.max_span_words}, across two sentences, or part of a word"
    if len(lost) == total:
        raise ErosError(f"each of the {total} entities is {why} ({some(lost, 1)}). Check the offsets.")
    if lost:
        log.warning(f"{len(lost)} of {total} entities cannot be learned, being {why} ({some(lost, 1)}).")
    return labeled


def collate(items: Sequence[LabeledSentence], max_span_words: int) -> dict[str, Any]:
    """`classes` is [B, W, L], by sentence, first word, and the number of words after it."""
    sentences = SentenceBatch.of([item.sentence for item in items])
    classes = torch.full((*sentences.tokens.shape[:2], max_span_words), NONE)
    for row, item in enumerate(items):
        for first, extent, kind in item.spans:
            classes[row, first, extent] = kind
    return {"ids": sentences.ids, "tokens": sentences.tokens, "classes": classes, "counts": torch.tensor(len(items))}


class EpochSampler(Sampler[int]):
    """Each sentence with entities, and the next share of those without, in shuffled batches of like length."""

    def __init__(self, items: Sequence[LabeledSentence], empty_share: float, batch_size: int, seed: int) -> None:
        self.lengths = np.array([len(item.sentence.ids) for item in items])
        has_entities = np.array([bool(item.spans) for item in items])
        self.full = np.flatnonzero(has_entities)
        self.empty = np.random.default_rng(seed).permutation(np.flatnonzero(~has_entities))
        self.drawn = math.ceil(empty_share * len(self.empty))
        self.batch_size = batch_size
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.full) + self.drawn

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        size = self.batch_size
        empty = np.roll(self.empty, -self.epoch * self.drawn)[: self.drawn]
        order = rng.permutation(np.concatenate([self.full, empty]))
        groups = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((self.lengths[order], groups))]
        whole = len(order) // size * size
        return iter(rng.permutation(order[:whole].reshape(-1, size)).flatten().tolist() + order[whole:].tolist())
