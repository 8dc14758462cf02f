"""Finds the places, dates and counts that are incidental to a reported event, so that a reference can lose them.

"A man was hurt in Leeds" still holds without its place. A rule does not: in "Users in Leeds may appeal", the place is
a condition. So a phrase is incidental only in the few constructions below, and every other phrase stays.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from eros_extraction.entity import Entity
from eros_extraction.loader import parse_spec

PREPOSITIONS = {"in", "on", "at", "near", "off"}
"""These prepositions locate an event. Others, such as "until", "within" and "outside", set a limit."""
_PLACES = {"GPE", "LOC", "FAC"}
_TIMES = {"DATE", "TIME"}
_SUBJECTS = ("nsubj", "nsubjpass")
_BLOCKING_LEMMAS = set(
    # The sentence is denied, conditional, general or a ranking: "the first win in Leeds" is not "the first win".
    "not no never without if unless except whether whenever provided only all any every each first last "
    # The sentence reports a rule.
    "allow permit require limit restrict ban prohibit entitle apply expire approve suspend "
    # The verb says nothing without its place or time.
    "base live locate situate lie stay remain come hail date bear range rely focus depend centre center call look "
    "wait set schedule".split()
)
_ARTICLE = re.compile(r"\b([Aa])n? \Z")
_TAKES_AN = re.compile(r"(?!uni|us[eu]|eu|one)[aeiou]|hour|hono?u?r|8|1[18]\b", re.IGNORECASE)


class Edit(NamedTuple):
    """An edit puts `text` in the place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


def incidental_phrases(text: str, entities: Sequence[Entity], extractor_spec: str) -> dict[Entity, Edit]:
    """Return an edit for each of `entities` that is incidental. The edit removes it and leaves a complete sentence.

    There are no edits if the extractor has no English spaCy pipeline with a parser.
    """
    wanted = [entity for entity in entities if entity.label in {*_PLACES, *_TIMES, "CARDINAL"}]
    parser = _parser(extractor_spec) if wanted else None
    if parser is None:
        return {}
    doc = parser.make_doc(text)
    for _, component in parser.components:  # The disabled components are needed too.
        doc = component(doc)
    edits = {}
    for entity in wanted:
        span = doc.char_span(entity.start, entity.end, alignment_mode="expand")
        phrase = _incidental_phrase(span, entity.label)
        if phrase is not None and _is_detachable(phrase, span):
            edits[entity] = _removal(text, phrase.start_char, phrase.end_char, is_aside=span.root.dep_ == "appos")
    return {entity: edit for entity, edit in edits.items() if edit}


@cache
def _parser(extractor_spec: str) -> Any:
    import spacy  # It takes seconds to load.

    pipelines = (spacy.load(part.name) for part in parse_spec(extractor_spec) if part.kind == "spacy")
    return next((nlp for nlp in pipelines if nlp.lang == "en" and "parser" in nlp.component_names), None)


def _incidental_phrase(span: Any, label: str) -> Any:
    """Return the spaCy span of the phrase that carries the entity `span`, or None if the entity is not incidental."""
    top = span.root
    is_number = len(span) == 1 and top.like_num
    if is_number and top.dep_ == "appos" and top.head.pos_ == "PROPN":  # "Okafor, 43,"
        return span
    if not _is_in_reported_event(top):
        return None
    if label == "CARDINAL":  # "Two men have left"
        counts_subject = top.dep_ == "nummod" and top.head.tag_ == "NNS" and top.head.dep_ in _SUBJECTS
        return span if is_number and counts_subject and top == top.head.left_edge else None
    if label in _PLACES and top.dep_ in ("compound", "nmod"):  # "a Leeds man"
        return span if _is_indefinite(top.head) else None
    if top.dep_ == "pobj" and top.head.lower_ in PREPOSITIONS and top.head.dep_ == "prep":
        top = top.head
    elif not (label in _TIMES and top.dep_ == "npadvmod"):  # "last week" has no preposition.
        return None
    if top.head.pos_ != "VERB":  # "a crash in Leeds", but not "customers in Leeds"
        is_incidental = _is_indefinite(top.head)
    elif label in _PLACES:  # "A man died in Leeds", but not "Sales fell in Leeds"
        subjects = [child for child in top.head.children if child.dep_ in _SUBJECTS]
        is_incidental = any(_is_indefinite(subject) or subject.ent_type_ == "PERSON" for subject in subjects)
    else:
        is_incidental = True
    return span.doc[top.left_edge.i : top.right_edge.i + 1] if is_incidental else None


def _is_in_reported_event(token: Any) -> bool:
    """Tell whether every clause around the token reports something that happened, and none restricts a noun."""
    for word in token.sent:
        is_own_word = word.head == token  # The "last" of "last week" ranks nothing.
        if word.tag_ in ("MD", "JJS") or (word.lemma_.lower() in _BLOCKING_LEMMAS and not is_own_word):
            return False
    verbs = [word for word in token.ancestors if word.pos_ in ("VERB", "AUX") and word.lemma_ != "say"]
    return bool(verbs) and all(verb.dep_ not in ("acl", "relcl") and _has_happened(verb) for verb in verbs)


def _has_happened(verb: Any) -> bool:
    """Tell whether the verb is in the past or the perfect tense."""
    auxiliaries = [child for child in verb.children if child.dep_ in ("aux", "auxpass")]
    is_past = any(word.tag_ == "VBD" for word in [verb, *auxiliaries])
    return is_past or any(word.lower_ in ("has", "have") for word in auxiliaries)


def _is_indefinite(noun: Any) -> bool:
    return noun.tag_ == "NN" and any(child.lower_ in ("a", "an") for child in noun.lefts)


def _is_detachable(phrase: Any, span: Any) -> bool:
    """Tell whether the phrase holds only the entity `span`, is no part of a list or a range, and is no duration."""
    others = [token for token in phrase if token not in span and token.lower_ not in PREPOSITIONS]
    if any(token.pos_ not in ("DET", "PUNCT") for token in others) or "\n" in phrase.text:
        return False
    following = phrase.doc[phrase.end : phrase.end + 1].text.lower()
    is_joined = following in ("and", "or", "to", "-", "'s") or bool(span.root.conjuncts)
    # "30 days", "nearly a year" and "Sundays" say how long or how often.
    is_measure = span.text.endswith("days") or any(token.tag_ in ("NNS", "NNPS", "RB") for token in span)
    return not is_joined and not is_measure


def _removal(text: str, start: int, end: int, is_aside: bool) -> Edit | None:
    """Return the edit that removes these characters, and mends the commas, capital and article around the gap."""
    before = text[:start].rstrip(" ")
    after = text[end:]
    if not before or before[-1] in ".!?\n":
        rest = after.lstrip(", ")
        if not rest[:1].isalpha():
            return None
        next_word = len(text) - len(rest)
        return Edit(start, next_word + 1, rest[0].upper()) if rest[0].islower() else Edit(start, next_word, "")
    if article := _ARTICLE.search(text, 0, start):
        ending = "n" if _TAKES_AN.match(after.lstrip()) else ""
        return Edit(article.start(), end, article[1] + ending)
    if before[-1] == "," and (is_aside or after[:1] in ("", ",", ".", "\n")):
        return Edit(len(before) - 1, end + after.startswith(","), "")
    return Edit(len(before), end, "") if len(before) < start else None
