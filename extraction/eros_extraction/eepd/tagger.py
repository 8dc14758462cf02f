"""Turns span scores into entities that do not overlap."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from eros_extraction.batching import batches_by_length
from eros_extraction.eepd import storage
from eros_extraction.eepd.model import EEPD, SentenceBatch
from eros_extraction.entity import Extractor
from eros_extraction.pretrained import choose_device, folder_for, set_kernels

_TOKENS_PER_BATCH = 1024


class Found(NamedTuple):
    start: int
    end: int
    label: str
    confidence: float


class EEPDTagger(Extractor):
    """Loads a folder that `eros train-extractor` wrote, or its Hub name. Without a `device`, it prefers a GPU."""

    def __init__(self, name: str, use_kernels: bool = False, device: str | None = None) -> None:
        folder = folder_for(name, storage.SETTINGS_FILE)
        self.model = storage.load(folder).to(choose_device(device))
        set_kernels(self.model, use_kernels)
        self.spec = f"eepd:{name}"
        self.fingerprint = f"eepd {storage.fingerprint(folder)}"
        self.labels = set(self.model.settings.labels)

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        for found in find(self.model, pieces, self.model.settings.threshold):
            yield [(span.start, span.end, span.label) for span in found]


@torch.no_grad()
def find(model: EEPD, texts: Sequence[str], threshold: float) -> list[list[Found]]:
    """Return each text's spans with at least this confidence, in order. Of two that overlap, the more confident stays.

    So raising the threshold only ever takes spans away.
    """
    model.eval()
    found: list[list[Found]] = [[] for _ in texts]
    sentences = [(row, sentence) for row, text in enumerate(texts) for sentence in model.reader(text)]
    for indices in batches_by_length([len(sentence.ids) for _, sentence in sentences], max_tokens=_TOKENS_PER_BATCH):
        batch = [sentences[index] for index in indices]
        spans = model(SentenceBatch.of([sentence for _, sentence in batch]))
        confidence, labels = model.confidence(spans)
        order = confidence.argsort(descending=True, stable=True)[: int((confidence >= threshold).sum())]
        taken: set[tuple[int, int]] = set()
        ranked = zip(spans.places[order].tolist(), labels[order].tolist(), confidence[order].tolist(), strict=True)
        for (at, first, extent), label, span_confidence in ranked:
            covered = {(at, word) for word in range(first, first + extent + 1)}
            if taken.isdisjoint(covered):
                taken |= covered
                row, sentence = batch[at]
                start = sentence.words[first][0]
                end = sentence.words[first + extent][1]
                found[row].append(Found(start, end, model.settings.labels[label], span_confidence))
    return [sorted(spans) for spans in found]
