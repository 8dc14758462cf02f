"""Finds hedges: sentences such as "They talk about the trip", which name a topic and say nothing of it."""

import regex

from eros_extraction.sentences import Span

_HEDGE = regex.compile(
    r"\b(?:discuss(?:es|ed|ing)?"
    r"|(?:talk(?:s|ed|ing)?|speak(?:s|ing)?|spoke|chat(?:s|ted|ting)?|conversation|discussion)"
    r"(?: (?:to|with|between)(?: \S+){1,3}?)? (?:about|on|of|over|regarding))\b",
    regex.IGNORECASE,
)


def find_hedge(text: str, source: str) -> Span | None:
    """Return the words that report a talk, unless the source has them too: it may report a discussion itself."""
    return next((found.span() for found in _HEDGE.finditer(text) if found[0].casefold() not in source.casefold()), None)
