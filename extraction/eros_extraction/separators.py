"""Replaces unusual spaces, and the sentence markers of data sets and models, with ordinary white space."""

import re

_UNUSUAL_SPACE = re.compile("[\u00a0\u1680\u2000-\u200b\u202f\u205f\u3000]")
"""Matches the zero-width space, and each of Unicode's space separators other than the ordinary space."""
_SENTENCE_MARKER = re.compile(r"<(?:/?[st]|q|n|sep|eos)>|\[(?:X_)?SEP\]|<br ?/?>(?!.{0,500}\|)", re.IGNORECASE)
"""A `<br>` in a cell of a Markdown table is no marker, since a blank line there would end the table."""


def normalize_separators(text: str) -> str:
    """Return `text` with plain spaces, and a blank line for each sentence marker. Every offset stays valid."""
    text = _UNUSUAL_SPACE.sub(" ", text)
    return _SENTENCE_MARKER.sub(_blank_line, text)


def without_sentence_markers(text: str) -> str:
    """Return `text` with its marked sentences as paragraphs, so that a model does not learn to write the markers."""
    parts = _SENTENCE_MARKER.split(text)
    if len(parts) == 1:
        return text
    return "\n\n".join(part.strip() for part in parts if part.strip())


def _blank_line(marker: re.Match[str]) -> str:
    return "\n\n".ljust(len(marker[0]))
