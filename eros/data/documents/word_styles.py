"""What a Word document's styles and list definitions make of a paragraph: whether it shows, and under what number."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from eros.data.documents.numerals import spelled

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_DEEPEST_STYLE = 20


def _value(element: Element | None, path: str) -> str | None:
    """A switch without a value is on."""
    found = None if element is None else element.find("/".join(W + name for name in path.split("/")))
    return None if found is None else found.get(f"{W}val", "1")


class Styles:
    def __init__(self, root: Element) -> None:
        self.by_id = {style.get(f"{W}styleId"): style for style in root.iter(f"{W}style")}

    def hides(self, element: Element, otherwise: bool) -> bool:
        """Of a run or a paragraph."""
        switch = self._first(element, "rPr/vanish")
        return otherwise if switch is None else switch not in ("0", "false", "off")

    def list_and_level(self, paragraph: Element) -> tuple[str | None, int]:
        return self._first(paragraph, "pPr/numPr/numId"), int(self._first(paragraph, "pPr/numPr/ilvl") or 0)

    def _first(self, element: Element, path: str) -> str | None:
        return next(filter(None, (_value(part, path) for part in self._lineage(element))), None)

    def _lineage(self, element: Element) -> Iterator[Element]:
        yield element
        name = _value(element, "pPr/pStyle") or _value(element, "rPr/rStyle")
        for _ in range(_DEEPEST_STYLE):
            if name not in self.by_id:
                break
            yield self.by_id[name]
            name = _value(self.by_id[name], "basedOn")


class Numbering:
    """Counts a document's numbered paragraphs. Lists that share a definition count on, unless one sets a new start."""

    def __init__(self, root: Element) -> None:
        self.definitions = {part.get(f"{W}abstractNumId"): part for part in root.iter(f"{W}abstractNum")}
        self.lists = {part.get(f"{W}numId"): part for part in root.iter(f"{W}num")}
        self.counts: dict[str | None, dict[int, int]] = {}
        self.begun: set[tuple[str | None, int]] = set()

    def next_label(self, list_id: str | None, depth: int) -> str:
        """Such as `2.1` or `(b)`. A bullet has none."""
        if list_id not in self.lists:
            return ""
        own = self.lists[list_id]
        definition = _value(own, "abstractNumId")
        parts = [*self.definitions.get(definition, ()), *own.iter(f"{W}lvl")]
        levels = {int(part.get(f"{W}ilvl", 0)): part for part in parts if part.tag == f"{W}lvl"}

        def start(level: int) -> int:
            return int(_value(levels.get(level), "start") or 1)

        counts = {level: count for level, count in self.counts.get(definition, {}).items() if level <= depth}
        counts[depth] = counts[depth] + 1 if depth in counts else start(depth)
        restart = _value(own.find(f"{W}lvlOverride[@{W}ilvl='{depth}']"), "startOverride")
        if restart and (list_id, depth) not in self.begun:
            counts[depth] = int(restart)
        self.begun.add((list_id, depth))
        self.counts[definition] = counts
        if _value(levels.get(depth), "numFmt") == "bullet":
            return ""

        def number(place: re.Match[str]) -> str:
            level = int(place[1]) - 1
            style = "" if _value(levels.get(depth), "isLgl") else _value(levels.get(level), "numFmt") or ""
            return spelled(counts.get(level, start(level)), _STYLES.get(style, ""))

        return re.sub(r"%(\d)", number, _value(levels.get(depth), "lvlText") or "")
