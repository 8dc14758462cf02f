"""A summary with its entities marked, for a terminal: the page's signs and colors."""

import os
import sys
from colorsys import hls_to_rgb

from rich.color import Color, ColorSystem
from rich.style import Style

from eros.generation.summary import Summary
from eros.report.marks import HUES, SIGNS, Mark, marked_entities, nested, status
from eros.terminal import printable

KEY = "  ".join(f"{sign} {name}" for name, sign in SIGNS.items())


def marked(summary: Summary, colors: dict[str, int]) -> str:
    """As in `[Acme = ORG]`. The text is made printable before our own escape codes go in."""
    colored = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def text_of(node: str | Mark) -> str:
        if isinstance(node, str):
            return printable(node)
        text = f"[{''.join(map(text_of, node.children))} {SIGNS[node.kind]} {printable(node.label)}]"
        red, green, blue = (255 * part for part in hls_to_rgb(HUES[colors.get(node.label, 0)] / 360, 0.45, 0.75))
        alarm = node.kind == "unsupported"
        style = Style(color=Color.from_rgb(red, green, blue), bold=alarm, reverse=alarm)
        return style.render(text, color_system=ColorSystem.EIGHT_BIT if colored else None)

    marks = [Mark(e.start, e.end, status(e), e.label) for e in marked_entities(summary)]
    return "".join(map(text_of, nested(summary, marks)))
