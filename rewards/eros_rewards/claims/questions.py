"""Turns a summary's statements into questions for a checker: each stands by itself, and has its evidence."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import regex

from eros_extraction.entity import Entity
from eros_extraction.language import foreign_language
from eros_extraction.sentences import Span
from eros_extraction.statements import Statement, asserted_values, statements
from eros_extraction.support import supports, widen_to_values
from eros_rewards.claims.claim_heuristics import out_of_context
from eros_rewards.claims.retrieval import Retrieve, Retrieved, by_words

_PRONOUN = regex.compile(r"""^["“‘'(•*_\- ]*\K(?:(?P<person>He|She)|It|(?P<own>(?P<person>His|Her)|Its))\b""")
_POINTS_BACK = regex.compile(r"""["“‘'(•*\- ]*(?:They|Their|This|That|These|Those|Both|Such)\b""")
_NOT_SUBJECTS = {"CARDINAL", "DATE", "MONEY", "NORP", "ORDINAL", "PERCENT", "TIME", "VALUE"}

Row = tuple[str, str, Sequence[Entity]]
"""A row holds a document, its summary and the summary's entities."""


class Question(NamedTuple):
    """Holds a claim as the entailment model gets it, and what the other checks found in the claim."""

    span: Span
    hypothesis: str
    evidence: list[Span]
    passage: str
    lacking: list[Entity]
    """The source does not support these entities and values of the claim."""
    unverifiable: str | None
    """If the model is not asked about the claim, this is the reason."""
    absent: str | None = None
    """The claim says that the source does not mention this topic. The hypothesis is then that the source does."""
    nearest: str = ""
    """This is the best evidence sentence alone, if the retriever gives one."""
    out_of_context: str | None = None
    """If the claim takes that sentence out of its context, this says how."""


class _Reading(NamedTuple):
    statement: Statement
    query: str
    """This is the statement with its referent, or else the topic that the statement calls absent."""
    previous: str
    """This is the summary's last self-contained sentence so far."""
    entities: list[Entity]


def questions(rows: Sequence[Row], languages: Collection[str], retrieve: Retrieve = by_words) -> list[list[Question]]:
    """Return each row's questions. The evidence of all rows is found in one call, and only once for equal claims."""
    read = [(document, list(_read(summary, entities))) for document, summary, entities in rows]
    wanted = list(dict.fromkeys((document, reading.query) for document, own in read for reading in own))
    found = dict(zip(wanted, retrieve(wanted), strict=True))
    language = {document: foreign_language(document, languages) for document in dict(read)}
    return [
        [_question(document, language[document], languages, reading, found[document, reading.query]) for reading in own]
        for document, own in read
    ]


def _read(summary: str, entities: Sequence[Entity]) -> Iterator[_Reading]:
    named = _entities_and_values(summary, entities)
    subject = None
    previous = ""
    for statement in statements(summary):
        start, end = statement.span
        own = [entity for entity in named if start <= entity.start < end]
        hypothesis = _with_referent(statement.text, subject, previous)
        if not refers_back(statement.text):
            subject = next((entity for entity in own[:1] if _is_subject(entity, summary, start)), None)
            previous = hypothesis
        shared = [entity for first, last in statement.lead_ins for entity in named if first <= entity.start < last]
        yield _Reading(statement, statement.absent or hypothesis, previous, shared + own)


def _question(document: str, foreign: str | None, known: Collection[str], read: _Reading, found: Retrieved) -> Question:
    statement = read.statement
    absent = statement.absent
    hypothesis = f"This text mentions {absent}." if absent else read.query
    lacking = [entity for entity in read.entities if not supports(document, entity)]
    unverifiable = None
    if not statement.is_answer:
        unverifiable = "it is no answer"
    elif language := foreign or foreign_language(statement.text, known):
        unverifiable = f"the checker does not know the language {language!r}"
    evidence, passage, nearest = found
    context = out_of_context(document, read.previous, statement.text, nearest) if nearest else None
    return Question(statement.span, hypothesis, evidence, passage, lacking, unverifiable, absent, nearest, context)


def _entities_and_values(summary: str, entities: Sequence[Entity]) -> list[Entity]:
    """Return the entities and the untagged values, in order. An untagged "one" is taken for a pronoun."""
    values = [Entity(summary[start:end], "VALUE", start, end) for start, end in asserted_values(summary)]
    untagged = [
        v for v in values if v.text.lower() != "one" and all(e.end <= v.start or v.end <= e.start for e in entities)
    ]
    widened = (widen_to_values(entity, summary) for entity in [*entities, *untagged])
    return sorted(widened, key=lambda entity: entity.start)


def refers_back(sentence: str) -> bool:
    return bool(_PRONOUN.match(sentence) or _POINTS_BACK.match(sentence))


def _is_subject(entity: Entity, summary: str, sentence_start: int) -> bool:
    """Return whether the name starts its sentence and is no possessive: the subject of "Acme's buyers" is "buyers"."""
    is_first = summary[sentence_start : entity.start].strip("*_") in ("", "The ")
    is_possessive = regex.search("['’]", summary[entity.end - 2 : entity.end + 1])
    return is_first and entity.label not in _NOT_SUBJECTS and not is_possessive


def _with_referent(claim: str, subject: Entity | None, previous: str) -> str:
    """Replace an opening "It", "He" or "She" by `subject`. For any other reference back, put `previous` in front."""
    pronoun = _PRONOUN.match(claim)
    if subject and pronoun and (subject.label in ("PERSON", "PER")) == bool(pronoun["person"]):
        name = f"{subject.text}'s" if pronoun["own"] else subject.text
        return claim[: pronoun.start()] + name + claim[pronoun.end() :]
    return f"{previous} {claim}".strip() if refers_back(claim) else claim
