"""Turns Markdown into the text that it shows, without markup, link addresses, comments or front matter."""

import html
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from eros.data.documents.html_text import markup_text
from eros_extraction.errors import ErosError

_MAX_NESTING = 200
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_TAGS = (
    "a abbr b blockquote br center code dd del details div dl dt em font h1 h2 h3 h4 h5 h6 hr i img ins kbd li mark "
    "ol p pre s section small span strong sub summary sup table tbody td th thead tr u ul"
).split()
_MARKUP = re.compile(rf"\s*<(?:!--|/?(?:{'|'.join(_TAGS)})[\s/>])", re.IGNORECASE)
_BLOCK_OF_CODE = re.compile(r"\s*<(script|style)\b.*</\1>\s*\Z", re.IGNORECASE | re.DOTALL)


def markdown_text(markdown: str, source: str) -> str:
    reader = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable(["table", "strikethrough"])
    for kind in ("html_inline", "html_block"):
        reader.add_render_rule(kind, _markup_or_text)
    tokens = reader.parse(_without_front_matter(markdown))
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # The parser drops what is deeper.
        raise ErosError(
            f"{source}: its lists or quotes are nested about 100 deep. Flatten them, or give --format text."
        )
    return markup_text(reader.renderer.render(tokens, reader.options, {}))


def _markup_or_text(renderer: Any, tokens: Sequence[Token], at: int, *_: Any) -> str:
    """Keep known HTML tags, and escape any other: `<Company Name>` is a blank in a template, and is no tag."""
    content = tokens[at].content
    if _MARKUP.match(content) or _BLOCK_OF_CODE.match(content):
        return content
    return f"<p>{html.escape(content)}</p>" if tokens[at].block else html.escape(content)


def _without_front_matter(markdown: str) -> str:
    """Remove YAML front matter. Three dashes are also a rule, so the text between them must be a YAML mapping."""
    if match := _FRONT_MATTER.match(markdown):
        with suppress(yaml.YAMLError, RecursionError):
            node = yaml.compose(match[1])
            if isinstance(node, yaml.MappingNode) and all(" " not in str(key.value) for key, _ in node.value):
                return markdown[match.end() :]
    return markdown
