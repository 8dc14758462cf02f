"""Measure how well the unsupported-entity flags agree with people's labels in XEnt (Cao, Dong and Cheung, 2022).

    eros evaluate xent/train.jsonl --per-row rows.jsonl
    python -m benchmarks.tables.xent xent/train.jsonl rows.jsonl

XEnt labels each word of a name, so a tagged entity takes the worst label that it overlaps. Intrinsic errors
are left out, and a labeled entity that the tagger missed counts as passed.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ABSENT = {"Factual Hallucination", "Non-factual Hallucination"}
INTRINSIC = "Intrinsic Hallucination"

Span = dict[str, Any]


def overlap(a: Span, b: Span) -> bool:
    return a["start"] < b["end"] and b["start"] < a["end"]


def by_name(labeled: list[Span], tagged: list[Span]) -> Iterator[tuple[bool, bool]]:
    """Yield (absent from the source, flagged) for each labeled entity, whether or not the tagger found it."""
    for entity in tagged:
        labels = {span["label"] for span in labeled if overlap(span, entity)}
        if labels & ABSENT or (labels and INTRINSIC not in labels):
            yield bool(labels & ABSENT), not entity["supported"]
    for span in labeled:
        if span["label"] != INTRINSIC and not any(overlap(span, entity) for entity in tagged):
            yield span["label"] in ABSENT, False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path, help="XEnt rows with `labelled_entities`")
    parser.add_argument("rows", type=Path, help="what `eros evaluate --per-row` wrote for them")
    args = parser.parse_args()
    counts: Counter[tuple[bool, bool]] = Counter()
    with args.labels.open(encoding="utf-8") as labels, args.rows.open(encoding="utf-8") as rows:
        for gold, scored in zip(map(json.loads, labels), map(json.loads, rows), strict=True):
            counts.update(by_name(gold["labelled_entities"], scored["entities"]))
    hits = counts[True, True]
    false_alarms = counts[False, True]
    misses = counts[True, False]
    figures = {
        "entities": counts.total(),
        "precision": hits / (hits + false_alarms),
        "recall": hits / (hits + misses),
        "f1": 2 * hits / (2 * hits + false_alarms + misses),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
