"""Defines how entities and claims are marked on a page and in a terminal, and nests marks into a tree."""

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
"""Labels take these hues in turn. Red is kept for what is unsupported."""


def marked_entities(summary: TracedText) -> list[TracedEntity]:
    """Return the summary's entities, and the copied names that the tagger missed."""
    copies = summary.provenance.copies if summary.provenance else []
    return summary.entities + [c for c in copies if all(e.end <= c.start or c.end <= e.start for e in summary.entities)]


def status(entity: TracedEntity) -> str:
    return "copied" if entity.copied else "supported" if entity.supported else "unsupported"


def colors(labels: Iterable[str]) -> dict[str, int]:
    """Give each label an index into `HUES`."""
    return {label: at % len(HUES) for at, label in enumerate(sorted(set(labels)))}


@dataclass(frozen=True)
class Mark:
    start: int
    end: int
    kind: str
    """In a summary: a status, `is-VERDICT` or `fault`. In a source: `differs`, `place`, `sentence` and so on."""
    label: str = ""
    link: str = ""
    """The `place` of the mark that this mark links to."""
    place: str = ""
    continued: bool = False
    """Whether this is the second part of a mark that another mark cut in two."""
    children: list["str | Mark"] = field(default_factory=list)


def claim_count(claims: Sequence[Claim]) -> str:
    counts = Counter(claim.verdict for claim in claims)
    failed = [f"{counts[verdict]} {verdict}" for verdict in (UNSUPPORTED, UNVERIFIED) if counts[verdict]]
    counted = " and ".join(failed) or f"{len(claims)} {SUPPORTED}"
    return f"{counted} of {len(claims)} {'claim' if len(claims) == 1 else 'claims'}"


def failures_first(claims: Sequence[Claim]) -> list[Claim]:
    """Sort claims as unsupported, unverified and supported, and otherwise keep their order."""
    return sorted(claims, key=lambda claim: (claim.verdict == SUPPORTED, claim.verdict == UNVERIFIED))


def marked_claim(claim: Claim) -> list[str | Mark]:
    """Mark the words at fault in a claim. Nothing is marked if all words are at fault, or only the lead-in is."""
    own = [words for words in claim.spans if claim.start <= words.start and words.text != claim.text]
    return nested(claim.text, [Mark(w.start - claim.start, w.end - claim.start, "fault") for w in own])


def marked_quote(claim: Claim, quote: Evidence) -> list[str | Mark]:
    """Mark the words in which the nearest quote differs from a failed claim. Other quotes get no marks."""
    spans = differing_words(quote.text, claim.text) if claim.problem and quote == claim.evidence[0] else []
    return nested(quote.text, [Mark(start, end, "differs") for start, end in spans])


def nested(text: str, marks: Iterable[Mark]) -> list[str | Mark]:
    """Split `text` into a tree. A mark inside another is its child, and a mark that crosses another's end is split."""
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
