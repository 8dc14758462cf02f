"""A Word document to its text as it stands: what is deleted, struck out or hidden is gone, and footnotes come last.

mammoth reads it. What mammoth would drop or misread is first rewritten as plain runs of text.
"""

import io
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring
from zipfile import ZipFile

import mammoth

from eros.data.documents.html_text import markup_text
from eros.data.documents.word_styles import Numbering, Styles, W
from eros.data.files import unzipping

MAX_UNPACKED_BYTES = 30_000_000
"""Of markup, which is some thousands of pages, and half a minute of work."""
_M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_MC = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"
_WITH_TEXT = ("word/document", "word/footnotes", "word/endnotes")
_UNWRAPPED = {f"{W}fldSimple", f"{W}moveTo", f"{W}customXml", f"{W}dir", f"{W}bdo"}
_LINEAR = {"den": "/{}", "sup": "^{}", "sub": "_{}", "num": "{}"}


def word_text(data: bytes, source: str) -> str:
    with unzipping(data, source, "a Word document", MAX_UNPACKED_BYTES):
        html = mammoth.convert(_plainer(data), convert_image=lambda image: []).value
        return markup_text(html.replace("↑</a>", "</a>"))


def _plainer(data: bytes) -> io.BytesIO:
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
    """`hidden` is whether the paragraph's style hides its runs."""
    if parent.tag == f"{W}p":
        hidden = styles.hides(parent, otherwise=False)
    waiting = list(reversed(parent))
    del parent[:]
    while waiting:
        child = waiting.pop()
        if child.tag in _UNWRAPPED:
            waiting += reversed(child)
        elif child.tag == f"{_MC}AlternateContent":  # It holds one thing in several forms.
            waiting += reversed(max(child, key=lambda form: len("".join(form.itertext())), default=[]))
        elif child.tag in (f"{_M}oMath", f"{_M}oMathPara"):
            parent.append(_run(_linear(child)))
        elif child.tag == f"{W}drawing":  # mammoth finds a text box only in the older kind of picture.
            SubElement(parent, f"{W}pict").extend(child.iter(f"{W}txbxContent"))
            _rewrite(parent[-1], styles, numbering)
        elif child.tag != f"{W}r" or not styles.hides(child, otherwise=hidden):
            _rewrite(child, styles, numbering, hidden)
            parent.append(child)
    is_shown = parent.tag == f"{W}p" and "".join(text.text or "" for text in parent.iter(f"{W}t")).strip()
    if is_shown and (label := numbering.next_label(*styles.list_and_level(parent))):
        parent.insert(int(parent[0].tag == f"{W}pPr"), _run(f"{label} "))


def _linear(equation: Element) -> str:
    """As one would type it: `(a+b)/2`, `x^2`."""
    kind = equation.tag.removeprefix(_M)
    text = (equation.text or "") if kind == "t" else "".join(map(_linear, equation))

    def mark(name: str, usual: str) -> str:
        given = equation.find(f"{_M}{kind}Pr/{_M}{name}")
        return usual if given is None else given.get(f"{_M}val", usual)

    if kind in _LINEAR and text:
        return _LINEAR[kind].format(text if text.replace(".", "").isalnum() else f"({text})")
    if kind == "d":
        return mark("begChr", "(") + text + mark("endChr", ")")
    if kind == "nary":
        return mark("chr", "∫") + text
    return f"√({text})" if kind == "rad" else text


def _run(text: str) -> Element:
    run = Element(f"{W}r")
    SubElement(run, f"{W}t").text = text
    return run
