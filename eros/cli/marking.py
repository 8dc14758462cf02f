"""A summary with its entities or its claims marked, for a terminal: the page's signs and colors."""

import os
import sys
from colorsys import hls_to_rgb

from rich.color import Color, ColorSystem
from rich.style import Style

from eros.generation.summary import Summary
from eros.report.marks import HUES, SIGNS, VERDICT_SIGNS, Mark, marked_entities, nested, status
from eros.terminal import printable

KEY = "  ".join(f"{sign} {name}" for name, sign in SIGNS.items())
_VERDICT_COLORS = {"supported": "green", "unsupported": "red", "unverified": "yellow"}


def marked(summary: Summary, colors: dict[str, int]) -> str:
    """As in `[Acme = ORG]`. The text is made printable before our own escape codes go in."""

    def text_of(node: str | Mark) -> str:
        if isinstance(node, str):
            return printable(node)
        text = f"[{''.join(map(text_of, node.children))} {SIGNS[node.kind]} {printable(node.label)}]"
        red, green, blue = (255 * part for part in hls_to_rgb(HUES[colors.get(node.label, 0)] / 360, 0.45, 0.75))
        alarm = node.kind == "unsupported"
        style = Style(color=Color.from_rgb(red, green, blue), bold=alarm, reverse=alarm)
        return style.render(text, color_system=_color_system())

    marks = [Mark(e.start, e.end, status(e), e.label) for e in marked_entities(summary)]
    return "".join(map(text_of, nested(summary, marks)))


def claim_lines(summary: Summary) -> list[str]:
    """Each claim with its verdict and score; and below it the reason, and the most relevant passage."""
    lines = [] if summary.claims else ["  The summary claims nothing."]
    for claim in summary.claims or ():
        style = Style(color=_VERDICT_COLORS[claim.verdict], bold=claim.verdict != "supported")
        head = style.render(f"{VERDICT_SIGNS[claim.verdict]} {claim.score:.2f}", color_system=_color_system())
        notes = [claim.reason] if claim.reason else []
        notes += [f"source {found.start}-{found.end}: {found.text}" for found in claim.evidence[:1]]
        lines += [f"  {head}  {_one_line(claim.text)}", *(f"          {_one_line(note)}" for note in notes)]
    return lines


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _color_system() -> ColorSystem | None:
    colored = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return ColorSystem.EIGHT_BIT if colored else None
