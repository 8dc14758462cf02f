"""The phrases that only carry a place, a date or a number, and that their sentence can do without."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from eros_extraction.entity import Entity
from eros_extraction.loader import parse_spec

_PLACES = {"GPE", "LOC", "FAC"}
_TIMES = {"DATE", "TIME"}
_AMOUNTS = {"CARDINAL", "MONEY", "ORDINAL", "PERCENT", "QUANTITY"}
_PREPOSITIONS = {
    **dict.fromkeys(_PLACES, "in on at near off across outside from".split()),
    **dict.fromkeys(_TIMES, "in on at since during for by until after before from within over".split()),
    **dict.fromkeys(_AMOUNTS, "by for".split()),
}
_NEED_THEIR_PHRASE = set(
    "be base live locate situate lie stay remain come hail date last bear range rely focus depend centre center call "
    "look wait set schedule due first only large big high low good bad".split()
)
"""Without its place or time, "is based" says nothing, and "the first" or "the biggest" says more than it did."""
_LIMITERS = {"not", "n't", "no", "never", "only", "first", "last"}
_ARTICLE = re.compile(r"\b([Aa])n? \Z")
_TAKES_AN = re.compile(r"(?!uni|us[eu]|eu|one)[aeiou]|hour|hono?u?r|8|1[18]\b", re.IGNORECASE)


class Edit(NamedTuple):
    """`text` takes the place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


def optional_phrases(
    text: str, entities: Sequence[Entity], needed: Sequence[Entity], extractor_spec: str
) -> list[Edit | None]:
    """For each of `entities`, the edit that takes it out of `text`, and leaves a whole sentence with all the `needed`.

    It is None where there is no such edit, or where the extractor has no English spaCy pipeline with a parser.
    """
    wanted = [entity for entity in entities if entity.label in _PREPOSITIONS]
    parser = _parser(extractor_spec) if wanted else None
    if parser is None:
        return [None] * len(entities)
    doc = parser.make_doc(text)
    edits = dict[Entity, Edit]()
    for _, component in parser.components:  # The disabled ones too.
        doc = component(doc)
    for entity in wanted:
        span = doc.char_span(entity.start, entity.end, alignment_mode="expand")
        if (phrase := _phrase(span, entity.label)) is not None:
            edit = _without(text, phrase.start_char, phrase.end_char, is_aside=span.root.dep_ == "appos")
            if edit and not any(edit.start < other.end and other.start < edit.end for other in needed):
                edits[entity] = edit
    return [edits.get(entity) for entity in entities]


@cache
def _parser(extractor_spec: str) -> Any:
    import spacy  # It takes seconds to load.

    pipelines = (spacy.load(part.name) for part in parse_spec(extractor_spec) if part.kind == "spacy")
    return next((nlp for nlp in pipelines if nlp.lang == "en" and "parser" in nlp.component_names), None)


def _phrase(span: Any, label: str) -> Any:
    """The spaCy span that goes with the entity `span`, or None."""
    root = span.root
    doc = span.doc
    if any(token.lower_ in _LIMITERS or token.tag_ == "JJS" for token in doc[span.sent.start : span.start]):
        return None  # "The first win since 1990" is not "the first win".
    if root.dep_ in ("amod", "compound", "nmod", "nummod"):
        return span if _modifies_freely(span, label) else None
    if root.dep_ == "pobj" and root.head.lower_ in _PREPOSITIONS[label] and root.head.dep_ == "prep":
        top = root.head
    elif root.dep_ == "appos" or (root.dep_ in ("npadvmod", "advmod") and label in _TIMES):
        top = root
    else:
        return None
    phrase = doc[top.left_edge.i : top.right_edge.i + 1]
    others = [token for token in phrase if token != top and not span.start <= token.i < span.end]
    carries_more = any(token.pos_ not in ("DET", "PUNCT", "PROPN", "ADJ") for token in others)
    beside = doc[phrase.end].lower_ if phrase.end < len(doc) else ""
    if carries_more or beside in ("and", "or", "to", "-", "'s") or "\n" in phrase.text:
        return None
    return None if top.dep_ != "appos" and top.head.lemma_.lower() in _NEED_THEIR_PHRASE else phrase


def _modifies_freely(span: Any, label: str) -> bool:
    """Whether it stands before a common noun that is whole without it: "a Leeds man", but not "50 miles"."""
    noun = span.root.head
    doc = span.doc
    if noun.pos_ != "NOUN" or noun.i < span.end or noun.ent_type_ or not span[-1].whitespace_:
        return False
    if any(child.dep_ in ("cc", "conj") or not span.start <= child.i < span.end for child in span.root.children):
        return False
    if span.start and doc[span.start - 1].lower_ in ("the", "of", "between") and label in _AMOUNTS:
        return False
    has_article = any(child.dep_ in ("det", "poss") and child.i < span.start for child in noun.children)
    return has_article or noun.tag_ == "NNS"


def _without(text: str, start: int, end: int, is_aside: bool) -> Edit | None:
    """With the commas, the capital and the article that the gap leaves wrong."""
    before = text[:start].rstrip(" ")
    after = text[end:]
    if not before or before[-1] in ".!?\n":
        rest = after.lstrip(", ")
        if not rest[:1].isalpha():
            return None
        return Edit(start, len(text) - len(rest) + rest[0].islower(), rest[0].upper() * rest[0].islower())
    if article := _ARTICLE.search(text, 0, start):
        return Edit(article.start(), end, article[1] + "n" * bool(_TAKES_AN.match(after.lstrip())))
    if before[-1] == "," and (is_aside or after[:1] in ("", ",", ".", "\n")):
        return Edit(len(before) - 1, end + after.startswith(","), "")
    return Edit(len(before), end, "") if len(before) < start else None
