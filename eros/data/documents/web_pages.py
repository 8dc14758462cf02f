"""Turns a saved web page into its main text, without menus, scripts or banners.

What is in doubt stays: a lost clause can reverse what a page says, and a stray banner cannot.
"""

import re

from turbohtml import Element, Node

from eros.data.documents.html_text import HEADINGS, parsed, text_of
from eros.terminal import log

_MAIN = "main,[role=main]"
_IN_TEXT = f":is(article,section,{_MAIN}) *"
_ROLES = "alertdialog dialog menu menubar navigation search toolbar".split()
_SIDE_ROLES = ("banner", "complementary", "contentinfo")
_BANNER = re.compile(r"(?:cookie|consent|gdpr)[-_]?(?:banner|bar|popup|modal)|onetrust-consent", re.I)
_FOR_SCREEN_READERS = re.compile(r"sr-only|visually-?hidden", re.I)
_SENTENCE = re.compile(r"\S \S+ \S*\w[)”]?[.:。](?: |\Z)")
_COPYRIGHT = re.compile(r"©|copyright|all rights reserved", re.I)
_ABOUT_CONSENT = re.compile(r"cookie|consent|gdpr", re.I)
_ACCEPT = re.compile(r"\s*(?:i )?(?:accept|agree|allow|got it|ok|understand|reject|decline)\b", re.I)
_MENU = re.compile(
    r"(?:^|[-_\s])(?:nav|navbar|navigation|menu|breadcrumbs?|sidebar|footer|toc|skip|share|social)(?:$|[-_\s])", re.I
)
_JUMP = re.compile(r"(?:back|return|go) to (?:the )?top|skip to (?:main )?(?:content|navigation)", re.I)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
_FOLDED = re.compile(r"accordion|collaps|panel|faq|answer", re.I)


def page_text(html: str, source: str) -> str:
    page = parsed(html)
    hidden = max((_prose_length(tag) for tag in page.select("[hidden],[style]") if _hides_paragraphs(tag)), default=0)
    if hidden > len(text := _main_text(page)):
        page = parsed(html)
        for tag in page.select(f"[hidden],[style],{_MAIN}"):
            if _hides_paragraphs(tag) or tag.matches(_MAIN):
                kept = {name: value for name in ("class", "id") if (value := tag.attr(name))}
                tag.wrap(Element("section", kept | ({"role": "dialog"} if tag.attr("role") == "dialog" else {})))
                tag.unwrap()
        if len(revealed := _main_text(page)) > 2 * len(text):
            log.warning(f"{source}: most of the page is hidden until a script shows it, so its hidden parts are read.")
            return revealed
    return text


def _main_text(page: Node) -> str:
    size = _prose_length(page)
    waiting = page.select("body > *")
    while waiting:
        if _is_boilerplate(tag := waiting.pop(), size):
            tag.extract()
        else:
            waiting += [child for child in tag if isinstance(child, Element)]
    if any(main.text.strip() for main in page.select(_MAIN)):
        for tag in page.select(f":is(body, body :has({_MAIN})):not({_MAIN}, :is({_MAIN}) *) > *"):
            if not (tag.matches(_MAIN) or tag.select_one(_MAIN) or _has_a_sentence(tag)):
                tag.extract()
    return text_of(page)


def _is_boilerplate(tag: Element, page_size: int) -> bool:
    if tag.tag == "form":  # Some sites put the entire page in a form.
        return _prose_length(tag) < page_size / 2 and not any(p.text.strip().endswith(".") for p in tag.select("p"))
    # A wrapper can carry any class or state, and an unclosed tag takes in all that follows it.
    return (
        _looks_like_boilerplate(tag) and not tag.find("article") and not (tag.find("h1") and _paragraph_count(tag) > 3)
    )


def _looks_like_boilerplate(tag: Element) -> bool:
    kind = tag.tag
    names = f"{tag.attr('class', '')} {tag.attr('id', '')}"
    if kind in ("nav", "dialog", "search") or tag.attr("role") in _ROLES or _BANNER.search(names):
        return True
    if _FOR_SCREEN_READERS.search(names):  # In a table, this text stands for an icon.
        return not tag.matches(":is(td,th) *")
    if _ABOUT_CONSENT.search(names) and _asks_for_consent(tag):
        return True
    if kind == "a" and _JUMP.fullmatch(tag.text.strip()):
        return True
    if kind == "button":  # A button that unfolds a section is that section's heading.
        unfolds = tag.matches(f":is({HEADINGS},dt,td,th) *, [aria-controls], [aria-expanded], :has(+ * p)")
        return not (unfolds or _FOLDED.search(names) or len(tag.text.split()) > 2 or tag.matches("p *"))
    if _is_hidden(tag):
        is_panel = tag.matches("[role=tabpanel],[role=region],[hidden=until-found],[aria-labelledby],button + *")
        return not (is_panel or _FOLDED.search(names))
    if kind in ("header", "footer", "aside") or tag.attr("role") in _SIDE_ROLES:
        has_title = kind == "header" and tag.find("p")
        return not (tag.matches(_IN_TEXT) or has_title or _has_a_sentence(tag))
    if tag.matches(f":is(footer,[role=contentinfo]):not({_IN_TEXT}) :is(div,p,section,ul):not(p *)"):
        return not (_has_a_sentence(tag) or _is_introduced(tag))
    if _MENU.search(names):
        is_footer = "footer" in names and not tag.matches(_IN_TEXT) and _paragraph_count(tag) <= 3
        return (is_footer or _share_in_links(tag, "") > 0.5) and not (_has_a_sentence(tag) or _is_introduced(tag))
    if kind in ("ul", "ol") and len(tag.find_all("a", limit=3)) == 3 and not _is_introduced(tag):
        # Links to other sites can list who gets the data. Links within this site are navigation.
        return _share_in_links(tag, "#" if tag.matches(_IN_TEXT) else "(?!https?:|mailto:|//)") > 0.9
    return False


def _asks_for_consent(tag: Element) -> bool:
    """Tell whether the tag is a consent banner. A policy's section on cookies has a heading, or only inline links."""
    if tag.matches(_IN_TEXT) or _paragraph_count(tag) > 3 or tag.select_one(HEADINGS):
        return False
    return any(_ACCEPT.match(control.text) for control in tag.select("button,a:not(p *)"))


def _has_a_sentence(tag: Element) -> bool:
    """Tell whether the tag holds a sentence that is neither a link's text nor a copyright line."""
    blocks = [tag, *tag.select("p,li,dd,td,div")]
    texts = (
        " ".join(block.text.split())
        for block in blocks
        if not block.select_one("p,li,div") and _prose_length(block) > 9
    )
    return any(_SENTENCE.search(text) and not _COPYRIGHT.search(text) for text in texts)


def _is_introduced(tag: Element) -> bool:
    """Tell whether the tag continues a sentence, such as "We sell it to:"."""
    before = next((text for node in tag.previous_siblings if (text := node.text.strip())), "")
    return before.endswith(":") and len(before.split()) > 2


def _is_hidden(tag: Element) -> bool:
    return "hidden" in tag.attrs or bool(_HIDDEN.search(tag.attr("style") or ""))


def _hides_paragraphs(tag: Element) -> bool:
    return _is_hidden(tag) and tag.find("p") is not None


def _size(tag: Node) -> int:
    return len("".join(tag.text.split()))


def _prose_length(tag: Node) -> int:
    """Count the tag's characters outside links and form controls."""
    return _size(tag) - sum(map(_size, tag.select(":is(a,button,label):not(:is(a,button,label) *)")))


def _paragraph_count(tag: Element) -> int:
    return len(tag.find_all("p", limit=4))


def _share_in_links(tag: Element, address: str) -> float:
    """Return the share of the tag's text that is in links whose address begins with the pattern `address`."""
    links = [tag] if tag.tag == "a" else tag.find_all("a", href=re.compile(f"^{address}"))
    return sum(map(_size, links)) / max(1, _size(tag))
