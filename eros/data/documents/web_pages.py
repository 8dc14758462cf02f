"""A saved web page to the text that a reader came for: no menus, scripts or banners."""

import re
from itertools import islice

from turbohtml import Element, Node, Text, parse

from eros.terminal import log

_NEVER_TEXT = (
    "audio,canvas,datalist,del,iframe,noscript,object,s,script,select,strike,style,svg,template,textarea,title,video"
)
_MAIN = "main,[role=main]"
_IN_TEXT = f":is(article,section,{_MAIN}) *"
_HEADINGS = "h1,h2,h3,h4,h5,h6"
_BLOCKS = (
    f"{_HEADINGS},address,article,aside,blockquote,caption,center,dd,details,div,dl,dt,fieldset,figcaption,figure,"
    "footer,form,header,hr,legend,li,main,ol,p,pre,section,summary,table,tr,ul"
)
_ROLES = "alertdialog banner complementary contentinfo dialog menu menubar navigation search toolbar".split()
_BANNER = re.compile(
    r"(?:cookie|consent|gdpr)[-_]?(?:banner|bar|popup|modal)|onetrust-consent|sr-only|visually-?hidden", re.I
)
_ABOUT_CONSENT = re.compile(r"cookie|consent|gdpr", re.I)
_ACCEPT = re.compile(r"\s*(?:i )?(?:accept|agree|allow|got it|ok|understand|reject|decline)\b", re.I)
_STRUCK = re.compile(r"text-decoration[\w-]*\s*:[^;]{0,99}line-through", re.I)
_RAISED = re.compile(r"(?!(?:st|nd|rd|th)\s*\Z)[\w+−-]")
"""A superscript that would join what is before it. The "st" of "1st" should."""
_MENU = re.compile(
    r"(?:^|[-_\s])(?:nav|navbar|navigation|menu|breadcrumbs?|sidebar|footer|toc|skip|share|social)(?:$|[-_\s])", re.I
)
_JUMP = re.compile(r"(?:back|return|go) to (?:the )?top|skip to (?:main )?(?:content|navigation)", re.I)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
_FOLDED = re.compile(r"accordion|collaps|panel|faq|answer", re.I)
_MOST_SPANNED = 20
_PARAGRAPH = "\0p"
_LINE = "\0l"
_CELL = "\0c"
_EMPTY = "\0e"
"""Stand for breaks until the page's own white space is collapsed. The parser lets no NUL through."""


def page_text(html: str, source: str) -> str:
    """Paragraphs between blank lines, and a table's row as one, with `|` between its cells."""
    page = _parsed(html)
    hidden = max((_prose(tag) for tag in page.select("[hidden],[style]") if _hides_paragraphs(tag)), default=0)
    if hidden > len(text := _main_text(page)):
        page = _parsed(html)
        for tag in page.select(f"[hidden],[style],{_MAIN}"):
            if _hides_paragraphs(tag) or tag.matches(_MAIN):
                kept = {name: value for name in ("class", "id") if (value := tag.attr(name))}
                tag.wrap(Element("section", kept | ({"role": "dialog"} if tag.attr("role") == "dialog" else {})))
                tag.unwrap()
        if len(revealed := _main_text(page)) > 2 * len(text):
            log.warning(f"{source}: most of the page is hidden until a script shows it, so its hidden parts are read.")
            return revealed
    return text


def markup_text(html: str) -> str:
    """As `page_text`, for markup that has no site around it."""
    return _text(_parsed(html))


def _parsed(html: str) -> Node:
    page = parse(html, positions=False, scripting=True, allow_declarative_shadow_roots=False).remove(_NEVER_TEXT)
    for struck in page.find_all(style=_STRUCK):
        struck.extract()
    for raised in page.select("sup"):
        if _RAISED.match(raised.text):
            raised.insert(0, Text("^"))
    return page


def _main_text(page: Node) -> str:
    size = _prose(page)
    waiting = page.select("body > *")
    while waiting:
        if _is_furniture(tag := waiting.pop(), size):
            tag.extract()
        else:
            waiting += [child for child in tag if isinstance(child, Element)]
    mains = page.select(f":is({_MAIN}):not(:is({_MAIN}) *)")
    return "\n\n".join(filter(None, (_text(main.extract()) for main in mains))) or _text(page)


def _text(root: Node) -> str:
    for table in root.select("table"):
        _keep_columns(table)
    for pre in root.select("pre:not(pre *)"):
        pre.set_text(pre.text.replace("\n", _LINE))
    # A cell with a few paragraphs is one entry of its row. One with many lays out a whole page.
    inner = root.select(f":is(td,th) :is({_BLOCKS},br):not(tr,{_HEADINGS})")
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
    """Gives a place to each cell that is empty or spanned, unless the table only lays out a page."""
    if table.select_one(f"table,{_HEADINGS}") or len(rows := table.select("tr")) < 2:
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
            width, height = (min(int(span[0]), _MOST_SPANNED) if span else 1 for span in spans)
            covered |= dict.fromkeys(range(column, column + width), number + height)
            last_end = column + 1
            column = column + width


def _is_furniture(tag: Element, page_size: int) -> bool:
    if tag.tag == "form":  # Some sites put the whole page in one.
        return _prose(tag) < page_size / 2
    # A wrapper can carry any class or state, and an unclosed tag takes in all that follows it.
    return _looks_like_furniture(tag) and not tag.find("article") and not (tag.find("h1") and _paragraphs(tag) > 3)


def _looks_like_furniture(tag: Element) -> bool:
    kind = tag.tag
    names = f"{tag.attr('class', '')} {tag.attr('id', '')}"
    if kind in ("nav", "dialog", "search") or tag.attr("role") in _ROLES or _BANNER.search(names):
        return True
    about_consent = _ABOUT_CONSENT.search(names) and not tag.matches(_IN_TEXT) and _paragraphs(tag) <= 3
    if about_consent and any(_ACCEPT.match(control.text) for control in tag.select("a,button")):
        return True
    if kind in ("header", "footer", "aside") and not tag.matches(_IN_TEXT):
        return not (kind == "header" and tag.find("p"))
    if kind == "a" and _JUMP.fullmatch(tag.text.strip()):
        return True
    if kind == "button":  # One that unfolds a section is that section's heading.
        return not tag.matches(f":is({_HEADINGS},dt) *, {_IN_TEXT}[aria-controls]")
    if _is_hidden(tag):
        return not (
            tag.matches("[role=tabpanel],[role=region],[hidden=until-found],[aria-labelledby]") or _FOLDED.search(names)
        )
    if _MENU.search(names):
        return _share_in_links(tag, "") > 0.5 or (
            "footer" in names and not tag.matches(_IN_TEXT) and _paragraphs(tag) <= 3
        )
    if kind in ("ul", "ol") and len(tag.find_all("a", limit=3)) == 3:
        # A list of other sites can be the list of those who get the data. One of this page's parts is not.
        return _share_in_links(tag, "#" if tag.matches(_IN_TEXT) else "(?!https?:|mailto:|//)") > 0.9
    return False


def _is_hidden(tag: Element) -> bool:
    return "hidden" in tag.attrs or bool(_HIDDEN.search(tag.attr("style") or ""))


def _hides_paragraphs(tag: Element) -> bool:
    return _is_hidden(tag) and tag.find("p") is not None


def _size(tag: Node) -> int:
    return len("".join(tag.text.split()))


def _prose(tag: Node) -> int:
    """How many of its characters are not those of a link or of a form's control."""
    return _size(tag) - sum(map(_size, tag.select(":is(a,button,label):not(:is(a,button,label) *)")))


def _paragraphs(tag: Element) -> int:
    return len(tag.find_all("p", limit=4))


def _share_in_links(tag: Element, address: str) -> float:
    """Of its text, in links whose address begins with that pattern."""
    links = [tag] if tag.tag == "a" else tag.find_all("a", href=re.compile(f"^{address}"))
    return sum(map(_size, links)) / max(1, _size(tag))
