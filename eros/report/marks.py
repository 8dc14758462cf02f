"""Defines how entities and claims are marked on a page and in a terminal, and nests marks into a tree."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from eros.data.traced_text import TracedEntity, TracedText
from eros_extraction import markup
from eros_extraction.statements import statements
from eros_rewards.claims.faults import differing_words
from eros_rewards.claims.scorer import SUPPORTED, UNSUPPORTED, UNVERIFIED, Claim, Evidence, Words

SIGNS = {"copied": "=", "supported": "✓", "unsupported": "✗"}
VERDICT_SIGNS = {"supported": "✓", "unsupported": "✗", "unverified": "?"}
PROBLEMS = {"contradicted": "The source contradicts it", "not_found": "Not found in the source"}
HUES = (205, 40, 135, 285, 175, 325, 75, 245, 20, 105)
"""Labels take these hues in turn. Red is kept for what is unsupported."""
_TOKEN = re.compile(r"\w+|\S")
_RULE_OR_BLANK_LINE = re.compile(r"^[ \t\r|:=*_-]*\n", re.MULTILINE)
_LIST_NUMBER = re.compile(r"\(?\w+[.)]\s+$")
_BULLET = re.compile(r"[^#>\s]\s+$")
_CELL = re.compile(r"(?:\\\||[^|\n])*+(?P<border>\|)|[^\n]*\S")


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
    """The `place` of each mark that this mark links to, with spaces between."""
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


def as_checked(summary: str, claim: Claim) -> Claim:
    """Return the claim as the checker read it: without markup, and with its lead-in or its table's headers.

    The `spans` then count in the new `text`. An unverified claim loses its evidence, which no model has judged.
    """
    statement = next(found for found in statements(str(summary)) if claim.start < found.span[1])
    faults = [words for words in claim.spans if words.text != claim.text]
    offsets = [at for span in (*statement.lead_ins, statement.span) for at in range(*span) if faults]
    matcher = SequenceMatcher(None, [summary[at] for at in offsets], statement.text, autojunk=False)
    moved = {offsets[old + n]: new + n for old, new, size in matcher.get_matching_blocks() for n in range(size)}
    spans = []
    for words in faults:
        if kept := [moved[at] for at in range(words.start, words.end) if at in moved]:
            spans.append(Words(words.text, kept[0], kept[-1] + 1))
    evidence = [] if claim.verdict == UNVERIFIED else claim.evidence
    return replace(claim, text=statement.text, spans=spans, evidence=evidence)


def marked_claim(claim: Claim) -> list[str | Mark]:
    """Mark the words at fault in a claim that `as_checked` returned."""
    return nested(claim.text, [Mark(words.start, words.end, "fault") for words in claim.spans])


def markdown_marks(text: str) -> list[Mark]:
    """Mark the blocks, cells and bullets of a text in Markdown, and the `markup` that a page leaves out."""
    marks = [Mark(*line.span(), "markup") for line in _RULE_OR_BLANK_LINE.finditer(text)]
    for block in markup.blocks(text):
        marks.append(Mark(*block.span, f"block {block.kind} depth-{block.depth}"))
        if block.kind in (markup.TABLE_HEADER, markup.TABLE_ROW):
            for at, cell in enumerate(_CELL.finditer(text, *block.span)):
                is_left_border = at == 0 and cell[0].strip() == "|"
                marks.append(Mark(*cell.span(), "markup" if is_left_border else "cell"))
                marks.append(Mark(*cell.span("border"), "markup"))
    for start, end in markup.marks(text):
        hidden = _LIST_NUMBER.sub("", text[start:end])
        marks.append(Mark(start, start + len(hidden), "bullet" if _BULLET.search(hidden) else "markup"))
    return marks


def differing_marks(text: str, other: str) -> list[Mark]:
    """Mark each word of `text` that `other` does not have in the same place."""
    words = list(_TOKEN.finditer(text))
    changes = SequenceMatcher(None, [word[0] for word in words], _TOKEN.findall(other), autojunk=False).get_opcodes()
    changed = (word for kind, first, last, _, _ in changes if kind != "equal" for word in words[first:last])
    return [Mark(*word.span(), "differs") for word in changed]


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
