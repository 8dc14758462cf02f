"""A saved web page to the text that a reader came for: no menus, scripts or banners."""

import re
import warnings
from collections.abc import Iterator

from bs4 import BeautifulSoup, NavigableString, ParserRejectedMarkup, Tag

from eros.extraction.errors import ErosError, first_line
from eros.terminal import log

_NEVER_TEXT = set(
    "audio canvas datalist iframe noscript object script select style svg template textarea title video".split()
)
_AROUND_THE_TEXT = {"nav", "dialog", "search"}
_OF_THE_SITE = {"header", "footer", "aside"}
"""These belong to the text only inside an article, a section or the main part."""
_ROLES = set("alertdialog banner complementary contentinfo dialog menu menubar navigation search toolbar".split())
_BANNER = re.compile(
    r"(?:cookie|consent|gdpr)[-_]?(?:banner|bar|popup|modal)|onetrust-consent|sr-only|visually-?hidden", re.I
)
_ABOUT_CONSENT = re.compile(r"cookie|consent|gdpr", re.I)
_ACCEPT = re.compile(r"\s*(?:i )?(?:accept|agree|allow|got it|ok|understand|reject|decline)\b", re.I)
_STRUCK = re.compile(r"text-decoration[\w-]*\s*:[^;]*line-through", re.I)
_RAISED = re.compile(r"(?!(?:st|nd|rd|th)\s*\Z)[\w+−-]")
"""A superscript that would join what is before it. The "st" of "1st" should."""
_MENU = re.compile(
    r"(?:^|[-_\s])(?:nav|navbar|navigation|menu|breadcrumbs?|sidebar|footer|toc|skip|share|social)(?:$|[-_\s])", re.I
)
_JUMP = re.compile(r"(?:back|return|go) to (?:the )?top|skip to (?:main )?(?:content|navigation)", re.I)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
_FOLDED = re.compile(r"accordion|collaps|panel|faq|answer", re.I)
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _HEADINGS | set(
    "address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure footer form "
    "header hr legend li main ol p pre section summary table tr ul".split()
)
_CELLS = {"td", "th"}
_MOST_SPANNED = 20
_PARAGRAPH, _LINE, _CELL, _EMPTY = "\0p", "\0l", "\0c", "\0e"
"""Stand for breaks until the page's own white space is collapsed. Text with NUL in it is refused earlier."""


def page_text(html: str, source: str, whole: bool = False) -> str:
    """Paragraphs between blank lines, and a table's row as one, with `|` between its cells.

    With `whole`, only what is never text is left out: for markup that has no site around it.
    """
    with warnings.catch_warnings(action="ignore"):  # It warns of a page that looks like a URL, or like XML.
        try:
            page = BeautifulSoup(html, "html.parser")
        except ParserRejectedMarkup as error:
            raise ErosError(f"{source}: cannot read it as HTML ({first_line(error)}). Save it again.") from error
    for struck in page.find_all(_is_struck):
        struck.extract()
    for raised in page.find_all("sup"):
        if _RAISED.match(raised.get_text()):
            raised.insert(0, "^")
    for table in page.find_all("table"):
        _keep_columns(page, table)
    text = _text(page, whole)
    hidden = [tag for tag in page.find_all(_is_hidden) if not whole and tag.name not in _NEVER_TEXT and tag.find("p")]
    if any(_prose(tag) > len(text) for tag in hidden):
        for tag in [*hidden, *page.find_all(_is_main)]:
            tag.name = "section"
            tag.attrs = {
                name: value for name, value in tag.attrs.items() if name in ("class", "id") or value == "dialog"
            }
        if len(revealed := _text(page, whole)) > 2 * len(text):
            log.warning(f"{source}: most of the page is hidden until a script shows it, so its hidden parts are read.")
            return revealed
    return text


def _is_struck(tag: Tag) -> bool:
    return tag.name in ("del", "s", "strike") or bool(_STRUCK.search(str(tag.get("style", ""))))


def _is_hidden(tag: Tag) -> bool:
    return tag.has_attr("hidden") or bool(_HIDDEN.search(str(tag.get("style", ""))))


def _keep_columns(page: BeautifulSoup, table: Tag) -> None:
    """Gives a place to each cell that is empty or spanned, unless the table only lays out a page."""
    if table.find(["table", *_HEADINGS]) or len(rows := table.find_all("tr")) < 2:
        return
    covered: dict[int, int] = {}  # For each column, the first row that no cell from above reaches.
    for number, row in enumerate(rows):
        column, last_end = 0, 0
        for cell in row.find_all(_CELLS, recursive=False):
            while covered.get(column, 0) > number:
                column += 1
            for _ in range(column - last_end):
                cell.insert_before(page.new_tag("td", string=_EMPTY))
            cell.append(_EMPTY)
            wide, high = (str(cell.get(name, "")) for name in ("colspan", "rowspan"))
            width, height = (
                min(int(n), _MOST_SPANNED) if re.fullmatch("[1-9][0-9]{0,3}", n) else 1 for n in (wide, high)
            )
            covered |= dict.fromkeys(range(column, column + width), number + height)
            column, last_end = column + width, column + 1


def _text(page: BeautifulSoup, whole: bool) -> str:
    mains = [] if whole else [tag for tag in page.find_all(_is_main) if not tag.find_parent(_is_main)]
    parts = [_tidy("".join(_pieces(main, whole))) for main in mains if not main.has_attr("hidden")]
    return "\n\n".join(filter(None, parts)) or _tidy("".join(_pieces(page, whole)))


def _is_main(tag: Tag) -> bool:
    return tag.name == "main" or tag.get("role") == "main"


def _pieces(root: Tag, whole: bool) -> Iterator[str]:
    """By a stack of its own, since unclosed tags nest deeper than Python recurses."""
    stack: list[tuple[object, frozenset[str]]] = [
        (child, _within(root, frozenset())) for child in reversed(root.contents)
    ]
    size = _prose(root)
    while stack:
        node, within = stack.pop()
        if type(node) is str:
            yield node
        elif type(node) is NavigableString:  # Comments and their like are subclasses.
            yield node.replace("\n", _LINE) if "pre" in within else str(node)
        elif (
            isinstance(node, Tag) and node.name not in _NEVER_TEXT and (whole or not _is_furniture(node, within, size))
        ):
            edge = _PARAGRAPH if node.name in _BLOCKS else _LINE if node.name == "br" else ""
            edge = " " if edge and "cell" in within and node.name != "tr" and _is_short(node) else edge
            yield _CELL if node.name in _CELLS else edge
            inside = _within(node, within)
            stack += [(edge if node.name != "br" else "", within), *((c, inside) for c in reversed(node.contents))]


def _within(tag: Tag, outer: frozenset[str]) -> frozenset[str]:
    kinds = {
        "pre": tag.name == "pre",
        "cell": tag.name in _CELLS,
        "heading": tag.name in _HEADINGS or tag.name == "dt",
        "text": tag.name in ("article", "section") or _is_main(tag),
    }
    return outer | {kind for kind, holds in kinds.items() if holds}


def _is_short(tag: Tag) -> bool:
    """A cell with a few paragraphs is one entry of its row. One with many lays out a whole page."""
    return tag.name not in _HEADINGS and tag.parent is not None and len(tag.parent.contents) <= 9


def _is_furniture(tag: Tag, within: frozenset[str], page_size: int) -> bool:
    if tag.name == "form":  # Some sites put the whole page in one.
        return _prose(tag) < page_size / 2
    # A wrapper can carry any class or state, and an unclosed tag takes in all that follows it.
    return (
        _looks_like_furniture(tag, within) and not tag.find("article") and not (tag.find("h1") and _paragraphs(tag) > 3)
    )


def _looks_like_furniture(tag: Tag, within: frozenset[str]) -> bool:
    if tag.name in ("html", "body"):
        return False
    names = " ".join([*tag.get_attribute_list("class"), *tag.get_attribute_list("id")])
    if tag.name in _AROUND_THE_TEXT or tag.get("role") in _ROLES or _BANNER.search(names):
        return True
    about_consent = _ABOUT_CONSENT.search(names) and "text" not in within and _paragraphs(tag) <= 3
    if about_consent and any(_ACCEPT.match(control.get_text()) for control in tag.find_all(["a", "button"])):
        return True
    if tag.name in _OF_THE_SITE and "text" not in within:
        return not (tag.name == "header" and tag.find("p"))
    if tag.name == "a" and _JUMP.fullmatch(tag.get_text(strip=True)):
        return True
    if tag.name == "button":  # One that unfolds a section is that section's heading.
        return "heading" not in within and not (tag.has_attr("aria-controls") and "text" in within)
    if _is_hidden(tag):
        folded = tag.get("role") in ("tabpanel", "region") or tag.get("hidden") == "until-found"
        return not (folded or tag.has_attr("aria-labelledby") or _FOLDED.search(names))
    if _MENU.search(names):
        return _share_in_links(tag, "") > 0.5 or ("text" not in within and "footer" in names and _paragraphs(tag) <= 3)
    if tag.name in ("ul", "ol") and len(tag.find_all("a", limit=3)) == 3:
        # A list of other sites can be the list of those who get the data. One of this page's parts is not.
        return _share_in_links(tag, "#" if "text" in within else "(?!https?:|mailto:|//)") > 0.9
    return False


def _prose(tag: Tag) -> int:
    """How many of its characters are not those of a link or of a form's control."""
    texts = (text for text in tag.strings if text.parent and text.parent.name not in ("a", "button", "label", "option"))
    return sum(len(text.strip()) for text in texts)


def _paragraphs(tag: Tag) -> int:
    return len(tag.find_all("p", limit=4))


def _share_in_links(tag: Tag, address: str) -> float:
    """Of its text, in links whose address begins with that pattern."""
    links = [tag] if tag.name == "a" else tag.find_all("a", href=re.compile(f"^{address}"))
    return sum(len(link.get_text(strip=True)) for link in links) / max(1, len(tag.get_text(strip=True)))


def _tidy(text: str) -> str:
    paragraphs = []
    for paragraph in text.split(_PARAGRAPH):
        rows = (" | ".join(filter(str.strip, line.split(_CELL))) for line in paragraph.split(_LINE))
        lines = (" ".join(row.replace(_EMPTY, "").split()) for row in rows)
        paragraphs.append("\n".join(line for line in lines if line.strip("| ")))
    return "\n\n".join(filter(None, paragraphs))
