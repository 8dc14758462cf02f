"""How entities and claims are marked, on a page and in a terminal; and text with marks to a tree."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from eros.data.traced_text import TracedEntity, TracedText
from eros_rewards.claims.faults import differing_words
from eros_rewards.claims.scorer import SUPPORTED, UNSUPPORTED, UNVERIFIED, Claim, Evidence

SIGNS = {"copied": "=", "supported": "✓", "unsupported": "✗"}
VERDICT_SIGNS = {"supported": "✓", "unsupported": "✗", "unverified": "?"}
PROBLEMS = {"contradicted": "The source contradicts it", "not_found": "Not found in the source"}
HUES = (205, 40, 135, 285, 175, 325, 75, 245, 20, 105)
"""One for each label, in turn. Red is kept for what is unsupported."""


def marked_entities(summary: TracedText) -> list[TracedEntity]:
    """Its entities, and the copies that its tagger missed."""
    copies = summary.provenance.copies if summary.provenance else []
    return summary.entities + [c for c in copies if all(e.end <= c.start or c.end <= e.start for e in summary.entities)]


def status(entity: TracedEntity) -> str:
    return "copied" if entity.copied else "supported" if entity.supported else "unsupported"


def colors(labels: Iterable[str]) -> dict[str, int]:
    """For each label, which of `HUES`."""
    return {label: at % len(HUES) for at, label in enumerate(sorted(set(labels)))}


@dataclass(frozen=True)
class Mark:
    start: int
    end: int
    kind: str
    """A status, `is-VERDICT` or `fault`; or, in a source, `differs`, `place`, `sentence`, `unread` or `unpicked`."""
    label: str = ""
    link: str = ""
    """The `place` of the mark that it points at."""
    place: str = ""
    continued: bool = False
    """Whether it is the rest of a mark that another cut in two."""
    children: list["str | Mark"] = field(default_factory=list)


def claim_count(claims: Sequence[Claim]) -> str:
    counts = Counter(claim.verdict for claim in claims)
    failed = [f"{counts[verdict]} {verdict}" for verdict in (UNSUPPORTED, UNVERIFIED) if counts[verdict]]
    return f"{' and '.join(failed) or f'{len(claims)} {SUPPORTED}'} of {len(claims)} claim{'s' * (len(claims) != 1)}"


def failures_first(claims: Sequence[Claim]) -> list[Claim]:
    """Those of one verdict keep their order."""
    return sorted(claims, key=lambda claim: (claim.verdict == SUPPORTED, claim.verdict == UNVERIFIED))


def marked_claim(claim: Claim) -> list[str | Mark]:
    """Its text, with the words at fault. If all are, or they stand in its lead-in, none is marked."""
    own = [words for words in claim.spans if claim.start <= words.start and words.text != claim.text]
    return nested(claim.text, [Mark(w.start - claim.start, w.end - claim.start, "fault") for w in own])


def marked_quote(claim: Claim, quote: Evidence) -> list[str | Mark]:
    """Its text, with the words in which it differs from a claim that failed, if it is the nearest."""
    spans = differing_words(quote.text, claim.text) if claim.problem and quote == claim.evidence[0] else []
    return nested(quote.text, [Mark(start, end, "differs") for start, end in spans])


def nested(text: str, marks: Iterable[Mark]) -> list[str | Mark]:
    """All of `text`, once. A mark within another is its child, and one that runs past another's end is split."""
    waiting = [(mark.start, -mark.end, at, mark) for at, mark in enumerate(marks) if mark.start < mark.end]
    heapq.heapify(waiting)
    root = Mark(0, len(text), "")
    open_marks = [root]
    done = 0

    def text_until(end: int) -> None:
        nonlocal done
        if done < end:
            open_marks[-1].children.append(text[done:end])
            done = end

    while open_marks:
        parent = open_marks[-1]
        if not waiting or waiting[0][0] >= parent.end:
            text_until(parent.end)
            open_marks.pop()
            continue
        _, _, at, mark = heapq.heappop(waiting)
        if mark.end > parent.end:
            heapq.heappush(waiting, (parent.end, -mark.end, at, replace(mark, start=parent.end, continued=True)))
        text_until(mark.start)
        child = replace(mark, end=min(mark.end, parent.end), children=[])
        parent.children.append(child)
        open_marks.append(child)
    return root.children
