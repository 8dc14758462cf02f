"""Marks a summary's entities and claims in a terminal, with the signs and colors of the HTML report."""

import os
import re
import sys
from collections.abc import Sequence
from colorsys import hls_to_rgb
from typing import Any

from rich.color import Color, ColorSystem
from rich.style import Style

from eros.generation.summary import Summary
from eros.report.marks import (
    HUES,
    SIGNS,
    VERDICT_SIGNS,
    Mark,
    as_checked,
    claim_count,
    failures_first,
    marked_claim,
    marked_entities,
    marked_quote,
    nested,
    status,
)
from eros.terminal import printable
from eros_rewards.claims.scorer import NOT_FOUND, UNVERIFIED, Evidence

KEY = "  ".join(f"{sign} {name}" for name, sign in SIGNS.items())
_VERDICT_COLORS = {"supported": "green", "unsupported": "red", "unverified": "yellow"}


def marked(summary: Summary, colors: dict[str, int]) -> str:
    """Mark each entity, as in `[Acme = ORG]`. The text is made printable before our own escape codes go in."""

    def text_of(node: str | Mark) -> str:
        if isinstance(node, str):
            return printable(node)
        text = f"[{''.join(map(text_of, node.children))} {SIGNS[node.kind]} {printable(node.label)}]"
        red, green, blue = (255 * part for part in hls_to_rgb(HUES[colors.get(node.label, 0)] / 360, 0.45, 0.75))
        alarm = node.kind == "unsupported"
        return _styled(text, color=Color.from_rgb(red, green, blue), bold=alarm, reverse=alarm)

    marks = [Mark(e.start, e.end, status(e), e.label) for e in marked_entities(summary)]
    return "".join(map(text_of, nested(summary, marks)))


def cited(summary: Summary) -> str:
    """Follow each claim with the numbers of its quotes, as in `[1]`, or with its failure. List the quotes beneath."""
    numbers = dict[Evidence, int]()
    text = ""
    done = 0
    for claim in summary.claims or ():
        quotes = [] if claim.verdict == UNVERIFIED or claim.problem == NOT_FOUND else claim.evidence
        note = "".join(f"[{numbers.setdefault(quote, len(numbers) + 1)}]" for quote in quotes)
        if claim.problem or not quotes:
            verdict = f"[{VERDICT_SIGNS[claim.verdict]} {(claim.problem or claim.verdict).replace('_', ' ')}]"
            note = _styled(verdict, color=_VERDICT_COLORS[claim.verdict], bold=True) + note
        text += f"{printable(summary[done : claim.end])} {note}"
        done = claim.end
    lines = [f'[{n}] "{_one_line([q.text])}"' + (f" (page {q.page})" if q.page else "") for q, n in numbers.items()]
    return "\n".join([text + printable(summary[done:].rstrip()), "", *lines]).rstrip()


def claim_lines(summary: Summary) -> list[str]:
    """List the claims, failures first, each with its score, its problem and the nearest passage of the source."""
    lines = [f"  {claim_count(summary.claims)}" if summary.claims else "  The summary claims nothing."]
    for claim in failures_first([as_checked(summary, claim) for claim in summary.claims or ()]):
        head = f"{VERDICT_SIGNS[claim.verdict]} {UNVERIFIED if claim.verdict == UNVERIFIED else f'{claim.score:.2f}'}"
        head = _styled(head, color=_VERDICT_COLORS[claim.verdict], bold=claim.verdict != "supported")
        problem = ": ".join(filter(None, [(claim.problem or "").replace("_", " "), claim.reason]))
        notes = [_one_line([problem])] if problem else []
        for found in claim.evidence[:1]:
            place = f"page {found.page}" if found.page else f"source {found.start}-{found.end}"
            notes.append(f"{place}: {_one_line(marked_quote(claim, found))}")
        lines += [f"  {head}  {_one_line(marked_claim(claim))}", *(f"          {note}" for note in notes)]
    return lines


def _one_line(tree: Sequence[str | Mark]) -> str:
    """Flatten a marked text to one line. Marked words are put in «», which survive a pipe, unlike colors."""

    def text_of(node: str | Mark) -> str:
        if isinstance(node, str):
            return printable(re.sub(r"\s+", " ", node))
        return _styled(f"«{''.join(map(text_of, node.children))}»", bold=True)

    return "".join(map(text_of, tree))


def _styled(text: str, **style: Any) -> str:
    colored = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Style(**style).render(text, color_system=ColorSystem.EIGHT_BIT if colored else None)
