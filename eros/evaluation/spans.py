"""Scores an extractor against labeled entities, from 0 to 100. A hit has the exact span and label."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eros.data.labeled import Labeled

Key = tuple[int, int, int, str]


def keys(rows: Iterable[Sequence[Any]]) -> list[Key]:
    return [(row, span.start, span.end, span.label) for row, spans in enumerate(rows) for span in spans]


def span_scores(texts: Sequence[Labeled], found: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Return micro-averaged scores, and each label's under `labels`. Every labeled span counts, however long."""
    gold = set(keys(text.entities for text in texts))
    guessed = set(keys(found))
    by_label = {
        label: _scores({key for key in gold if key[3] == label}, {key for key in guessed if key[3] == label})
        for label in sorted({key[3] for key in gold | guessed})
    }
    return {"rows": len(texts), **_scores(gold, guessed), "labels": by_label}


def best_threshold(texts: Sequence[Labeled], confidences: dict[Key, float]) -> float | None:
    """Return the confidence threshold with the highest F1, or None if no span is a hit."""
    gold = set(keys(text.entities for text in texts))
    found = Counter(confidences.values())
    correct = Counter(confidence for key, confidence in confidences.items() if key in gold)
    levels = sorted(found, reverse=True)
    hits = np.cumsum([correct[level] for level in levels])
    kept = np.cumsum([found[level] for level in levels])
    if not hits.any():
        return None
    best = int(np.argmax(2 * hits / (kept + len(gold))))
    # The cut is half-way to the next confidence, so that rounding in another batch changes nothing.
    return (levels[best] + [*levels, 0][best + 1]) / 2


def _scores(gold: set[Key], guessed: set[Key]) -> dict[str, float]:
    hits = len(gold & guessed)
    return {
        "precision": 100 * hits / max(1, len(guessed)),
        "recall": 100 * hits / max(1, len(gold)),
        "f1": 200 * hits / max(1, len(gold) + len(guessed)),
        "entities": len(gold),
    }
