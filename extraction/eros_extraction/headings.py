"""Tells a heading that makes a statement, such as "Clinic closes for good", from one that names a topic."""

from functools import cache
from typing import Any

import regex

from eros_extraction.language import foreign_language

_FLAGS = regex.IGNORECASE | regex.VERBOSE
_SUBORDINATOR = r"(?:how|what|why|when|where|who|which|if)"
_CLAUSE = regex.compile(
    rf"""(?!{_SUBORDINATOR}\b)\S+\ (?:(?!(?:{_SUBORDINATOR}|that|we|you|they)\b)\S+\ )*?
    (?:(?:is|are|was|were|has|have|had|does|did|will|would|can|cannot|could|may(?!\ \d)|must|\w+n['’]t)\ \S
      | \w+(?:s|ed)\ (?:the|an?|your|its|their|his|her|all|no|\p{{Sc}}?\d\S*\ \S+|\d\S*%)(?!\w)
      | (?:up|down)\ \p{{Sc}}?\d).*(?<![:?])$""",
    _FLAGS,
)
"""This matches a subject and an auxiliary, or a verb and its object. "How data is used" only names a topic."""
_TOPIC = regex.compile(
    rf"""(?:\d+\W+)?(?:{_SUBORDINATOR}|before|after|\w+\ and)\b | .*[:?]$
    | .*\w\ (?:{_SUBORDINATOR}|that|we|you|they)\b
    | (?:\w+\ )?(?:information|data|(?:topic|issue|point|item|decision|question|action|step|thing|way|right)s)
      \ (?:(?:not\ )?(?:\w+ed|made|taken)$|to\b)""",
    _FLAGS,
)
"""These headings name a topic, whatever the tagger says: "Fees and charges", "Data we collect", "Topics discussed"."""


def makes_statement(heading: str) -> bool:
    """Return whether the heading is a clause. In a headline, which drops its articles, a tagger must find the verb."""
    if _CLAUSE.match(heading):
        return True
    if _TOPIC.match(heading) or " " not in heading or foreign_language(heading) or not (tagger := _tagger()):
        return False
    is_title_case = not regex.search(r"\b\p{Ll}{5}", heading)  # The tagger would take each word for a name.
    words = tagger(f"{heading.capitalize() if is_title_case else heading}.")
    has_subject = words[0].tag_ not in ("VBG", "RB")  # "Getting paid" and "Never collected" have none.
    return has_subject and any(word.tag_ in ("VB", "VBD", "VBN", "VBP", "VBZ") for word in words[1:])


@cache
def _tagger() -> Any:
    """Load the part-of-speech tagger of spaCy's English model. Return None unless `eros setup` has installed it."""
    import spacy  # spaCy takes seconds to import.

    name = "en_core_web_sm"
    return spacy.load(name, enable=("tok2vec", "tagger")) if spacy.util.is_package(name) else None
