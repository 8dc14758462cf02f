"""Find a name that a summary stutters, as in "Sun Media Media", or garbles, as in "#Pperson2#"."""

from difflib import get_close_matches

import regex

from eros_extraction.entity import Entity
from eros_extraction.support import supports

_NAME = r"#?\p{Lu}[\p{L}\d]+#?"
_STUTTER = regex.compile(rf"(?<![\w#])({_NAME}(?: {_NAME}){{0,2}})['’ ]?\1(?!\w)")
_TOLD = regex.compile(r"(?<=\b(?:tells|asks|shows|informs|reminds) )#Person\d# (?=#)")
"""DialogSum's references write "tells #Person2# #Person2#'s room is ready"."""
_SPEAKER = regex.compile(r"(?<![\w#])#?Person\w*#?|#\w+#?")
_LIKENESS = 0.8


def broken_names(summary: str, document: str) -> list[str]:
    """Return the stuttered and the garbled names. A garbled name is nearly one of the document's, but not in it."""
    found = [stutter[0] for stutter in _STUTTER.finditer(_TOLD.sub("", summary)) if stutter[0] not in document]
    names = sorted(set(regex.findall(_NAME, document)))
    if "#Person1#" in names:
        found += [word for word in _SPEAKER.findall(summary) if not regex.fullmatch(r"#Person\d#", word)]
    for word in regex.findall(r"(?<=[\w,] )\p{Lu}\p{L}+", summary):
        known = word.removesuffix("s").casefold() in document.casefold() or supports(document, Entity(word, "", 0, 0))
        if not known and get_close_matches(word, names, 1, _LIKENESS):
            found.append(word)
    return found
