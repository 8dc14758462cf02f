"""An extractor against labeled entities. A hit has the exact span and label. Scores run from 0 to 100."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from eros.data.labeled import Labeled

Key = tuple[int, int, int, str]


def keys(rows: Iterable[Sequence[Any]]) -> list[Key]:
    return [(row, span.start, span.end, span.label) for row, spans in enumerate(rows) for span in spans]


def span_scores(texts: Sequence[Labeled], found: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Micro-averaged, and the same under `labels` for each label. Every labeled span counts, however long."""
    gold = set(keys(text.entities for text in texts))
    guessed = set(keys(found))
    by_label = {
        label: _scores({key for key in gold if key[3] == label}, {key for key in guessed if key[3] == label})
        for label in sorted({key[3] for key in gold | guessed})
    }
    return {"rows": len(texts), **_scores(gold, guessed), "labels": by_label}


def best_threshold(texts: Sequence[Labeled], confidences: dict[Key, float]) -> float | None:
    """The confidence to cut at for the highest F1, or None if no span is a hit."""
    gold = set(keys(text.entities for text in texts))
    best = 0.0
    threshold = None
    hits = 0
    kept = 0
    ranked = sorted(confidences, key=confidences.__getitem__, reverse=True)
    levels = [(level, list(spans)) for level, spans in groupby(ranked, confidences.__getitem__)]
    for at, (level, spans) in enumerate(levels):
        hits = hits + len(gold.intersection(spans))
        kept = kept + len(spans)
        if (f1 := 2 * hits / (kept + len(gold))) > best:
            # Half-way to the next span, so that rounding in another batch changes nothing.
            best = f1
            threshold = (level + (levels[at + 1][0] if at + 1 < len(levels) else 0)) / 2
    return threshold


def _scores(gold: set[Key], guessed: set[Key]) -> dict[str, float]:
    hits = len(gold & guessed)
    return {
        "precision": 100 * hits / max(1, len(guessed)),
        "recall": 100 * hits / max(1, len(gold)),
        "f1": 200 * hits / max(1, len(gold) + len(guessed)),
        "entities": len(gold),
    }
