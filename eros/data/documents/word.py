"""Turns a Word document into its text, without deleted, struck-out or hidden words, and with footnotes last.

mammoth reads the document. Whatever mammoth would drop or misread is first rewritten as plain runs of text.
"""

import io
import re
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring
from zipfile import ZipFile

import mammoth

from eros.data.documents.html_text import list_numeral, markup_text
from eros.data.files import unzipping

MAX_UNPACKED_BYTES = 30_000_000
"""This much markup is some thousands of pages, and takes half a minute to read."""
W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_MC = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"
_WITH_TEXT = ("word/document", "word/footnotes", "word/endnotes")
_UNWRAPPED = {f"{W}fldSimple", f"{W}moveTo", f"{W}customXml", f"{W}dir", f"{W}bdo"}
_EQUATION_PARTS = {"den": "/{}", "sup": "^{}", "sub": "_{}", "num": "{}"}
_NUMBER_FORMATS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_MAX_STYLE_DEPTH = 20


def _value(element: Element | None, path: str) -> str | None:
    """Return the value of the property at `path`. A property without a value is a switch that is on."""
    found = None if element is None else element.find("/".join(W + name for name in path.split("/")))
    return None if found is None else found.get(f"{W}val", "1")


class Styles:
    def __init__(self, root: Element) -> None:
        self.by_id = {style.get(f"{W}styleId"): style for style in root.iter(f"{W}style")}

    def hides(self, element: Element, otherwise: bool) -> bool:
        """Tell whether a run or a paragraph is hidden, by its own properties or by its style."""
        switch = self._first(element, "rPr/vanish")
        return otherwise if switch is None else switch not in ("0", "false", "off")

    def list_and_level(self, paragraph: Element) -> tuple[str | None, int]:
        return self._first(paragraph, "pPr/numPr/numId"), int(self._first(paragraph, "pPr/numPr/ilvl") or 0)

    def _first(self, element: Element, path: str) -> str | None:
        """Return the element's own value of a property, or else that of its style, or of a style's base."""
        value = _value(element, path)
        name = _value(element, "pPr/pStyle") or _value(element, "rPr/rStyle")
        for _ in range(_MAX_STYLE_DEPTH):
            if value or name not in self.by_id:
                break
            value = _value(self.by_id[name], path)
            name = _value(self.by_id[name], "basedOn")
        return value or None


class Numbering:
    """Counts numbered paragraphs. Lists that share a definition continue one count, unless one sets a new start."""

    def __init__(self, root: Element) -> None:
        self.definitions = {part.get(f"{W}abstractNumId"): part for part in root.iter(f"{W}abstractNum")}
        self.lists = {part.get(f"{W}numId"): part for part in root.iter(f"{W}num")}
        self.counts: dict[str | None, dict[int, int]] = {}
        self.begun: set[tuple[str | None, int]] = set()

    def next_label(self, list_id: str | None, depth: int) -> str:
        """Return the next paragraph's label, such as `2.1` or `(b)`. A bullet has no label."""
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
            return list_numeral(counts.get(level, start(level)), _NUMBER_FORMATS.get(style, ""))

        return re.sub(r"%(\d)", number, _value(levels.get(depth), "lvlText") or "")


def word_text(data: bytes, source: str) -> str:
    with unzipping(data, source, "a Word document", MAX_UNPACKED_BYTES):
        html = mammoth.convert(_simplified_docx(data), convert_image=lambda image: []).value
        return markup_text(html.replace("↑</a>", "</a>"))


def _simplified_docx(data: bytes) -> io.BytesIO:
    with ZipFile(io.BytesIO(data)) as given, ZipFile(rewritten := io.BytesIO(), "w") as copy:
        parts = {name: given.read(name) for name in given.namelist() if name.endswith((".xml", ".rels"))}
        styles = Styles(fromstring(parts.get("word/styles.xml", b"<none/>")))
        definitions = fromstring(parts.get("word/numbering.xml", b"<none/>"))
        for name, content in parts.items():
            if name.startswith(_WITH_TEXT):
                root = fromstring(content)
                _rewrite(root, styles, Numbering(definitions))
                content = tostring(root)
            if name != "word/numbering.xml":  # Or mammoth would number the paragraphs too.
                copy.writestr(name, content)
    return rewritten


def _rewrite(parent: Element, styles: Styles, numbering: Numbering, hidden: bool = False) -> None:
    """Simplify the element's children in place. `hidden` says whether the paragraph's style hides its runs."""
    if parent.tag == f"{W}p":
        hidden = styles.hides(parent, otherwise=False)
    waiting = list(reversed(parent))
    del parent[:]
    while waiting:
        child = waiting.pop()
        if child.tag in _UNWRAPPED:
            waiting += reversed(child)
        elif child.tag == f"{_MC}AlternateContent":  # This holds the same content in several forms.
            waiting += reversed(max(child, key=lambda form: len("".join(form.itertext())), default=[]))
        elif child.tag in (f"{_M}oMath", f"{_M}oMathPara"):
            parent.append(_run(_equation_text(child)))
        elif child.tag == f"{W}drawing":  # mammoth finds a text box only in the older kind of picture.
            SubElement(parent, f"{W}pict").extend(child.iter(f"{W}txbxContent"))
            _rewrite(parent[-1], styles, numbering)
        elif child.tag != f"{W}r" or not styles.hides(child, otherwise=hidden):
            _rewrite(child, styles, numbering, hidden)
            parent.append(child)
    is_shown = parent.tag == f"{W}p" and "".join(text.text or "" for text in parent.iter(f"{W}t")).strip()
    if is_shown and (label := numbering.next_label(*styles.list_and_level(parent))):
        parent.insert(int(parent[0].tag == f"{W}pPr"), _run(f"{label} "))


def _equation_text(equation: Element) -> str:
    """Spell an equation as one would type it, such as `(a+b)/2` or `x^2`."""
    kind = equation.tag.removeprefix(_M)
    text = (equation.text or "") if kind == "t" else "".join(map(_equation_text, equation))

    def mark(name: str, usual: str) -> str:
        given = equation.find(f"{_M}{kind}Pr/{_M}{name}")
        return usual if given is None else given.get(f"{_M}val", usual)

    if kind in _EQUATION_PARTS and text:
        return _EQUATION_PARTS[kind].format(text if text.replace(".", "").isalnum() else f"({text})")
    if kind == "d":
        return mark("begChr", "(") + text + mark("endChr", ")")
    if kind == "nary":
        return mark("chr", "∫") + text
    return f"√({text})" if kind == "rad" else text


def _run(text: str) -> Element:
    run = Element(f"{W}r")
    SubElement(run, f"{W}t").text = text
    return run
