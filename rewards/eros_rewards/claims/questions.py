"""A summary's statements as a checker is asked about them: made whole, and with their evidence."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import regex

from eros_extraction.entity import Entity
from eros_extraction.language import foreign_language
from eros_extraction.sentences import Span
from eros_extraction.statements import asserted_values, statements
from eros_extraction.support import supports, whole_value
from eros_rewards.claims.claim_heuristics import out_of_context
from eros_rewards.claims.retrieval import Retrieve, by_words

_PRONOUN = regex.compile(r"""^["“‘'(•*_\- ]*\K(?:(?P<person>He|She)|It|(?P<own>(?P<person>His|Her)|Its))\b""")
_POINTS_BACK = regex.compile(r"""["“‘'(•*\- ]*(?:They|Their|This|That|These|Those|Both|Such)\b""")
_NOT_SUBJECTS = {"CARDINAL", "DATE", "MONEY", "NORP", "ORDINAL", "PERCENT", "TIME", "VALUE"}


class Question(NamedTuple):
    """A claim as the entailment model gets it, and what the other checks found in it."""

    span: Span
    hypothesis: str
    evidence: list[Span]
    passage: str
    lacking: list[Entity]
    """Its entities and values that the source does not support."""
    unverifiable: str | None
    """Why the model is not asked, if it is not."""
    absent: str | None = None
    """What the claim says that the source does not mention. The hypothesis is then that it does."""
    nearest: str = ""
    """The best sentence alone, where the search gives it."""
    out_of_context: str | None = None
    """How it takes that sentence out of its context, if it does."""


def questions(
    document: str, summary: str, entities: Sequence[Entity], languages: Collection[str], retrieve: Retrieve = by_words
) -> list[Question]:
    source_language = foreign_language(document, languages)
    named = _entities_and_values(summary, entities)
    asked = []
    subject = None
    previous = ""
    for statement in statements(summary):
        start, _ = statement.span
        own = [e for e in named if statement.span[0] <= e.start < statement.span[1]]
        hypothesis = _with_referent(statement.text, subject, previous)
        if not refers_back(statement.text):
            subject = next((entity for entity in own[:1] if _is_subject(entity, summary, start)), None)
            previous = hypothesis
        if statement.absent:
            hypothesis = f"This text mentions {statement.absent}."
        shared = [entity for first, last in statement.lead_ins for entity in named if first <= entity.start < last]
        lacking = [entity for entity in shared + own if not supports(document, entity)]
        spans, passage, nearest = retrieve(document, statement.absent or hypothesis)
        unverifiable = None
        if not statement.is_answer:
            unverifiable = "it is no answer"
        elif language := source_language or foreign_language(statement.text, languages):
            unverifiable = f"the checker does not know the language {language!r}"
        context = out_of_context(document, previous, statement.text, nearest) if nearest else None
        asked.append(
            Question(
                statement.span, hypothesis, spans, passage, lacking, unverifiable, statement.absent, nearest, context
            )
        )
    return asked


def _entities_and_values(summary: str, entities: Sequence[Entity]) -> list[Entity]:
    """In order. The tagger's span wins where there is one, and an untagged "one" is a pronoun."""
    values = [Entity(summary[start:end], "VALUE", start, end) for start, end in asserted_values(summary)]
    untagged = [
        v for v in values if v.text.lower() != "one" and all(e.end <= v.start or v.end <= e.start for e in entities)
    ]
    return sorted((whole_value(entity, summary) for entity in [*entities, *untagged]), key=lambda entity: entity.start)


def refers_back(sentence: str) -> bool:
    return bool(_PRONOUN.match(sentence) or _POINTS_BACK.match(sentence))


def _is_subject(entity: Entity, summary: str, sentence_start: int) -> bool:
    """Whether a name opens its sentence, and owns nothing there: in "Acme's buyers", the subject is the buyers."""
    opens = summary[sentence_start : entity.start].strip("*_") in ("", "The ")
    return (
        opens
        and entity.label not in _NOT_SUBJECTS
        and not regex.search("['’]", summary[entity.end - 2 : entity.end + 1])
    )


def _with_referent(claim: str, subject: Entity | None, previous: str) -> str:
    """An opening "It", "He" or "She" becomes the last sentence's subject. Otherwise that sentence goes before it."""
    pronoun = _PRONOUN.match(claim)
    if subject and pronoun and (subject.label in ("PERSON", "PER")) == bool(pronoun["person"]):
        return claim[: pronoun.start()] + subject.text + "'s" * bool(pronoun["own"]) + claim[pronoun.end() :]
    return f"{previous} {claim}".strip() if refers_back(claim) else claim
