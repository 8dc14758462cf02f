"""Turns HTML into the text that a browser would show."""

import re
from itertools import islice

from turbohtml import Element, Node, Text, parse

_NEVER_TEXT = (
    "audio,canvas,datalist,del,iframe,noscript,object,s,script,select,strike,style,svg,template,textarea,title,video"
)
HEADINGS = "h1,h2,h3,h4,h5,h6"
_BLOCKS = (
    f"{HEADINGS},address,article,aside,blockquote,caption,center,dd,details,div,dl,dt,fieldset,figcaption,figure,"
    "footer,form,header,hr,legend,li,main,ol,p,pre,section,summary,table,tr,ul"
)
_STRUCK = re.compile(r"text-decoration[\w-]*\s*:[^;]{0,99}line-through", re.I)
_SUPERSCRIPT = re.compile(r"(?!(?:st|nd|rd|th)\s*\Z)[\w+−-]")
"""Matches a superscript that must be set apart from the word before it, unlike the "st" of "1st"."""
_MAX_SPAN = 20
_PARAGRAPH = "\0p"
_LINE = "\0l"
_CELL = "\0c"
_EMPTY = "\0e"
"""The markers stand for breaks until the page's own white space is collapsed. The parser lets no NUL through."""
_LIST_STYLES = {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}
_LIST_STYLES |= {"lower-roman": "i", "upper-roman": "I"}
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_MAX_NUMERAL = 3999
_OWN_NUMBER = re.compile(r"\s*(?:\(\w{1,4}\)|\d+[.)]|\d+(?:\.\d+)+\.?)\s")
_MAX_INLINE_WORDS = 3
"""A picture's label with more words than this describes the picture, and is no part of the sentence."""


def markup_text(html: str) -> str:
    """Return the text of HTML that has no menus or banners around it."""
    return text_of(parsed(html))


def parsed(html: str) -> Node:
    page = parse(html, positions=False, scripting=True, allow_declarative_shadow_roots=False)
    _spell_out_pictures(page)
    page.remove(_NEVER_TEXT)
    for struck in page.find_all(style=_STRUCK):
        struck.extract()
    for raised in page.select("sup"):
        if _SUPERSCRIPT.match(raised.text):
            raised.insert(0, Text("^"))
    return page


def text_of(root: Node) -> str:
    """Return the text, with blank lines between paragraphs and `|` between a row's cells. This modifies `root`."""
    for items in root.select("ol"):
        _number_items(items)
    for table in root.select("table"):
        _keep_columns(table)
    for pre in root.select("pre:not(pre *)"):
        pre.set_text(pre.text.replace("\n", _LINE))
    # A cell with a few paragraphs is one entry of its row. A cell with many is part of the page's layout.
    inner = root.select(f":is(td,th) :is({_BLOCKS},br):not(tr,{HEADINGS})")
    in_entries = {tag for tag in inner if tag.parent is not None and not _has_many_children(tag.parent)}
    for tag in root.select(f"{_BLOCKS},br,td,th"):
        edge = " " if tag in in_entries else {"br": _LINE, "td": _CELL, "th": _CELL}.get(tag.tag, _PARAGRAPH)
        tag.insert_before(Text(edge))
        tag.insert_after(Text(edge))
    paragraphs = []
    for paragraph in root.text.split(_PARAGRAPH):
        rows = (" | ".join(filter(str.strip, line.split(_CELL))) for line in paragraph.split(_LINE))
        lines = (" ".join(row.replace(_EMPTY, "").split()) for row in rows)
        paragraphs.append("\n".join(line for line in lines if line.strip("| ")))
    return "\n\n".join(filter(None, paragraphs))


def _has_many_children(tag: Node) -> bool:
    return next(islice(tag, 9, None), None) is not None


def _keep_columns(table: Element) -> None:
    """Put a placeholder in each empty or spanned cell, unless the table only lays out a page."""
    if table.select_one(f"table,{HEADINGS}") or len(rows := table.select("tr")) < 2:
        return
    covered: dict[int, int] = {}  # For each column, the first row that no cell from above reaches.
    for number, row in enumerate(rows):
        column = 0
        last_end = 0
        for cell in row.select("td,th"):
            while covered.get(column, 0) > number:
                column += 1
            cell.insert_before(Text((_CELL + _EMPTY) * (column - last_end)))
            cell.append(Text(_EMPTY))
            spans = (re.fullmatch("[1-9][0-9]{0,3}", cell.attr(name) or "") for name in ("colspan", "rowspan"))
            width, height = (min(int(span[0]), _MAX_SPAN) if span else 1 for span in spans)
            covered |= dict.fromkeys(range(column, column + width), number + height)
            last_end = column + 1
            column += width


def _spell_out_pictures(page: Node) -> None:
    """Replace checkboxes and labeled icons by text, since a tick in a table says what no word beside it does."""
    for box in page.select("input[type=checkbox i],input[type=radio i]"):
        box.insert_before(Text("☒ " if "checked" in box.attrs else "☐ "))
    for picture in page.select(":is(td,th,li,dd,p) :is(img,svg,i,span,[role=img])"):
        if picture.tag == "svg" or not (picture.text.strip() or picture.matches("svg *")):
            names = (picture.attr(name) for name in ("alt", "aria-label", "title"))
            label = next(filter(None, names), None) or "".join(title.text for title in picture.select("title"))
            in_line = len(label.split()) <= _MAX_INLINE_WORDS and not picture.matches("a *, button *")
            if label and (in_line or picture.matches(":is(td,th) *")):
                picture.insert_before(Text(f" {label} "))


def _number_items(items: Element) -> None:
    """Write each item's number before it, since other clauses refer to an item by its number."""
    css = items.attr("style") or ""
    if re.search(r"list-style[\w-]*\s*:\s*none", css):
        return
    style = next((mark for name, mark in _LIST_STYLES.items() if name in css), items.attr("type") or "1")
    own = [item for item in items if isinstance(item, Element) and item.tag == "li"]
    step = -1 if "reversed" in items.attrs else 1
    number = _integer(items.attr("start"), len(own) if step < 0 else 1)
    for item in own:
        number = _integer(item.attr("value"), number)
        first = next((node for node in item.descendants if isinstance(node, Text) and node.text.strip()), None)
        if first is not None and not _OWN_NUMBER.match(item.text):
            first.insert_before(Text(f"{list_numeral(number, style)}. "))
        number += step


def _integer(text: str | None, otherwise: int) -> int:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else otherwise


def list_numeral(number: int, style: str) -> str:
    """Spell an item's number in a style of HTML's `type`: `a`, `A`, `i` or `I`. Any other style gives digits."""
    if style not in ("a", "A", "i", "I") or not 0 < number <= _MAX_NUMERAL:
        return str(number)
    if style.lower() == "a":
        rounds, letter = divmod(number - 1, 26)
        return chr(ord(style) + letter) * (rounds + 1)
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text.upper() if style == "I" else text
