"""Reads a summary as Markdown, to find its blocks and the characters that are markup."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex
from markdown_it import MarkdownIt

from eros_extraction.sentences import Span, sentence_spans

PARAGRAPH = "paragraph"
HEADING = "heading"
TABLE_HEADER = "table header"
TABLE_ROW = "table row"

# Indented, fenced and tagged text still makes claims. Only blocks are parsed, since only they have line numbers.
_PARSER = MarkdownIt("commonmark").enable("table").disable(["code", "fence", "html_block", "reference", "inline"])
_LINE_BREAK = regex.compile(r"\r\n?|\n")
_OTHER_BULLET = regex.compile(r"(?<=^[ \t]*)[•◦▪●‣–](?=[ \t])", regex.MULTILINE)
_MARKS = regex.compile(
    r"""
    (?P<mark>^[ \t]*(?:(?:>|[-+*•◦▪●‣–]|\#{1,6}|\d{1,2}[.)]|\(\d{1,2}\)|\(?[a-z]\))[ \t]+)+(?:\[[ xX]\][ \t]+)?)
  | (?P<mark>^[ \t]*(?:```|~~~)\w*[ \t]*\r?$)
  | (?P<mark>^[ \t]*\[\^?\d{1,3}\]:?[ \t]+https?://\S+)
  | (?P<mark>[ ]?(?:\[(?:\^|\L<sources>:?[ ]?)?\d{1,3}(?:[,–-][ ]?\d{1,3}){0,9}\](?:\(\S{1,500}?\))?
                  |\(\L<sources>[ ]\d{1,3}(?:,[ ]?\d{1,3}){0,9}\)|【[^】\n]{1,60}】))
  | (?P<mark>\[)(?=[^\[\]\n]{1,300}\]\(\S{1,500}?\))|(?P<mark>\]\(\S{1,500}?\))
    """,
    regex.MULTILINE | regex.VERBOSE,
    sources=[form for word in ("source", "passage", "document", "doc", "cite") for form in (word, word.title())],
)
_ITEM_IN_LINE = regex.compile(r"(?<=[.!][ \t]+)(?:\d{1,2}[.)]|\(\d{1,2}\))[ \t]+(?=\p{Lu})")
"""At a sentence's start, this numbers an item of a list that runs on in one line."""
_EMPHASIS = regex.compile(
    r"(?<![^\W_]|[*_])(?P<mark>\*{1,3}|_{1,3}|`)[^\s*_].{0,500}?(?<=\S)(?P<close>\g<mark>)(?![^\W_])"
)


@dataclass(frozen=True)
class Block:
    kind: str
    span: Span
    """The span covers the block's lines from start to end."""
    within: tuple[str, ...]
    """The block is inside these lists and tables, outermost first. Each is `ul`, `ol` or `table`."""

    @property
    def depth(self) -> int:
        """Return the number of lists that the block is nested in."""
        return len(self.within) - self.within.count("table")


def blocks(text: str) -> Iterator[Block]:
    starts = [0, *(line_break.end() for line_break in _LINE_BREAK.finditer(text)), len(text)]
    within = tuple[str, ...]()
    in_header = False
    for token in _PARSER.parse(_OTHER_BULLET.sub("-", text)):
        if token.tag in ("ul", "ol", "table"):
            within = (*within, token.tag) if token.nesting > 0 else within[:-1]
        elif token.tag == "thead":
            in_header = token.nesting > 0
        elif token.type in ("paragraph_open", "heading_open", "tr_open") and token.map:
            row = TABLE_HEADER if in_header else TABLE_ROW
            kind = {"p": PARAGRAPH, "tr": row}.get(token.tag, HEADING)
            yield Block(kind, (starts[token.map[0]], starts[token.map[1]]), within)


def marks(text: str) -> list[Span]:
    """Return the spans of bullets, list numbers, citations, emphasis marks and the addresses of links."""
    found = [match.span("mark") for match in _MARKS.finditer(text)]
    if numbers := [match.span() for match in _ITEM_IN_LINE.finditer(text)]:
        starts = {start for start, _ in sentence_spans(text)}
        found += [span for span in numbers if span[0] in starts]
    return found + [match.span(part) for match in _EMPHASIS.finditer(text) for part in ("mark", "close")]
