"""Checks what a summary says: each sentence is a claim, which a passage of the source must entail."""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import regex

from eros.extraction.entity import Entity
from eros.extraction.errors import ErosError
from eros.extraction.language import foreign_language
from eros.extraction.matching import supports, whole_value
from eros.extraction.plugins import describe_failure
from eros.extraction.sentences import Span
from eros.extraction.statements import Statement, asserted_text, statements
from eros.extraction.values import find_values
from eros.rewards.checks.evidence import evidence_index
from eros.rewards.checks.finding import Finding
from eros.rewards.rouge import stems

SUPPORTED, UNSUPPORTED, UNVERIFIED = "supported", "unsupported", "unverified"
FAILED_CLAIM = "failed claim"
EVIDENCE_SHOWN = 3

Entails = Callable[[list[str], list[str]], Sequence[float]]
"""From passages and claims to the probability that each passage supports its claim."""

_WORST_FIRST = UNSUPPORTED, UNVERIFIED, SUPPORTED
_PRONOUN = regex.compile(r"""^["“‘'(•*_\- ]*\K(?:(?P<person>He|She)|It|(?P<own>(?P<person>His|Her)|Its))\b""")
_POINTS_BACK = regex.compile(r"""["“‘'(•*\- ]*(?:They|Their|This|That|These|Those|Both|Such)\b""")
_NOT_SUBJECTS = {"CARDINAL", "DATE", "MONEY", "NORP", "ORDINAL", "PERCENT", "TIME", "VALUE"}
_NO_TOPIC = set(stems("a an any anything the of on or and s specific details information data"))
_PROBABILITIES_KEPT = 10_000
_TIE_BREAK = 1e-6


@dataclass(frozen=True, slots=True)
class Evidence:
    """`text` is `document[start:end]`."""

    text: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Claim:
    """`text` is `summary[start:end]`. The most relevant evidence comes first."""

    text: str
    start: int
    end: int
    score: float
    verdict: str
    reason: str | None
    evidence: list[Evidence]


class Question(NamedTuple):
    """A claim as the entailment model gets it, and what the other checks found in it."""

    span: Span
    hypothesis: str
    evidence: list[Span]
    passage: str
    lacking: list[str]
    """Its entities and values that the source does not support."""
    unverifiable: str | None
    """Why the model is not asked, if it is not."""
    absent: str | None = None
    """What the claim says that the source does not mention. The hypothesis is then that it does."""


def questions(document: str, summary: str, entities: Sequence[Entity], languages: Collection[str]) -> list[Question]:
    index, source_language = evidence_index(document), foreign_language(document, languages)
    named, asked = _entities_and_values(summary, entities), []
    subject, previous = None, ""
    for statement in statements(summary):
        (start, _), own = statement.span, [e for e in named if statement.span[0] <= e.start < statement.span[1]]
        hypothesis = _with_referent(statement.text, subject, previous)
        if not refers_back(statement.text):
            subject = next((entity for entity in own[:1] if _is_subject(entity, summary, start)), None)
            previous = hypothesis
        if statement.absent:
            hypothesis = f"This text mentions {statement.absent}."
        shared = [entity for first, last in statement.lead_ins for entity in named if first <= entity.start < last]
        lacking = [entity.text for entity in shared + own if not supports(document, entity)]
        spans = index.search(statement.absent or hypothesis)
        why = _unverifiable(statement, source_language or foreign_language(statement.text, languages))
        asked.append(Question(statement.span, hypothesis, spans, index.passage(spans), lacking, why, statement.absent))
    return asked


def _entities_and_values(summary: str, entities: Sequence[Entity]) -> list[Entity]:
    """In order. The tagger's span wins where there is one, and an untagged "one" is a pronoun."""
    values = [Entity(summary[v.start : v.end], "VALUE", v.start, v.end) for v in find_values(asserted_text(summary))]
    untagged = [
        v for v in values if v.text.lower() != "one" and all(e.end <= v.start or v.end <= e.start for e in entities)
    ]
    return sorted((whole_value(entity, summary) for entity in [*entities, *untagged]), key=lambda entity: entity.start)


def _unverifiable(statement: Statement, language: str | None) -> str | None:
    if not statement.is_answer:
        return "it is no answer"
    return language and f"the checker does not know the language {language!r}"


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


def overall(claims: Sequence[Claim]) -> tuple[str, float]:
    """A summary's verdict and score, which are its weakest claim's. One that claims nothing is no pass.

    Two summaries often share their weakest claim, so the others break the tie, by at most a millionth of the score.
    """
    verdicts = {claim.verdict for claim in claims} or {UNVERIFIED}
    verdict = next(worst for worst in _WORST_FIRST if worst in verdicts)
    weakest, *others = sorted(claim.score for claim in claims) or [0.0]
    return verdict, weakest * (1 - _TIE_BREAK * (1 - math.prod(others)))


def can_stay(claims: Sequence[Claim]) -> list[bool]:
    """Which are left once the failing ones are dropped. A sentence that refers back goes with the one before it."""
    kept: list[bool] = []
    for claim in claims:
        kept.append(claim.verdict == SUPPORTED and not (kept and not kept[-1] and refers_back(claim.text)))
    return kept


def failing_spans(summary: str, claims: Sequence[Claim]) -> list[Span]:
    """What to take out so that only the claims that can stay are left. A line that has none left goes whole."""
    kept = can_stay(claims)
    staying, spans = list(compress(claims, kept)), list[Span]()
    for claim in (claim for claim, stays in zip(claims, kept, strict=True) if not stays):
        line = summary.rfind("\n", 0, claim.start) + 1, summary.find("\n", claim.end) + 1 or len(summary)
        beside = [other for other in claims if other.start < line[1] and line[0] < other.end]
        if not any(other in staying for other in beside):
            start, end = line
        elif claim != beside[-1]:
            start, end = claim.start, beside[beside.index(claim) + 1].start
        else:
            start, end = max(other.end for other in beside if other in staying), len(summary[: line[1]].rstrip())
        while spans and start <= spans[-1][1]:
            start = min(start, spans.pop()[0])
        spans.append((start, end))
    return spans


def supported_part(summary: str, claims: Sequence[Claim]) -> str:
    """The summary without the claims that cannot stay. It is empty if none can."""
    edges = [0, *(edge for span in failing_spans(summary, claims) for edge in span), len(summary)]
    parts = (summary[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return "".join(parts).strip() if any(can_stay(claims)) else ""


def worst_first(summaries: Sequence[Sequence[Claim]]) -> list[int]:
    """Their indices: the unsupported, then the unverified, then the supported, each by rising score."""
    results = list(map(overall, summaries))
    return sorted(range(len(results)), key=lambda at: (_WORST_FIRST.index(results[at][0]), results[at][1]))


def _pairs(document: str, question: Question) -> list[tuple[str, str]]:
    """The passages and the hypothesis that the model is asked about."""
    if question.unverifiable:
        return []
    if not question.absent:
        return [(question.passage, question.hypothesis)]
    index = evidence_index(document)
    return [(index.passage(part), question.hypothesis) for part in index.parts()]


class ClaimScorer:
    """Asks `entails` once for each passage and claim, however many summaries share them.

    An entity that the source lacks fails its claim. With `name_penalty`, only one with a digit does, and each other
    takes that much off the log-odds.
    """

    def __init__(
        self, entails: Entails, threshold: float, languages: Collection[str], name_penalty: float | None = None
    ) -> None:
        self.entails, self.threshold, self.languages, self.name_penalty = entails, threshold, languages, name_penalty
        self._known: OrderedDict[tuple[str, str], float] = OrderedDict()

    def __call__(self, rows: Sequence[tuple[str, str, Sequence[Entity]]]) -> list[list[Claim]]:
        """The claims of each document, summary, and summary's entities."""
        asked = [questions(*row, self.languages) for row in rows]
        pairs = (pair for row, found in zip(rows, asked, strict=True) for q in found for pair in _pairs(row[0], q))
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self._known]:
            self._known |= zip(new, self._probabilities(new), strict=True)
        claims = [[self._claim(*row[:2], q) for q in found] for row, found in zip(rows, asked, strict=True)]
        while len(self._known) > _PROBABILITIES_KEPT:
            self._known.popitem(last=False)
        return claims

    def _claim(self, document: str, summary: str, question: Question) -> Claim:
        evidence = [Evidence(document[start:end], start, end) for start, end in question.evidence[:EVIDENCE_SHOWN]]
        reason: str | None
        if question.unverifiable:
            score, verdict, reason = 0.0, UNVERIFIED, question.unverifiable
        elif question.absent:
            score, mentions = self._absence(document, question, question.absent)
            verdict, reason = (UNSUPPORTED, "the source mentions it") if mentions else (SUPPORTED, None)
            evidence = [Evidence(document[start:end], start, end) for start, end in mentions[:EVIDENCE_SHOWN]]
        else:
            lacking = list(dict.fromkeys(question.lacking))
            score = self._with_lacking(self._known[question.passage, question.hypothesis], lacking)
            verdict = SUPPORTED if score >= self.threshold else UNSUPPORTED
            reason = f"the source lacks {', '.join(map(repr, lacking))}" if lacking else None
        return Claim(summary[slice(*question.span)], *question.span, score, verdict, reason, evidence)

    def _absence(self, document: str, question: Question, topic: str) -> tuple[float, list[Span]]:
        """The score, and where the source mentions the topic after all: in its words, or so that the model finds it."""
        index = evidence_index(document)
        if mentions := index.with_all(set(stems(topic)) - _NO_TOPIC or set(stems(topic))):
            return 0.0, mentions
        found = zip((self._known[pair] for pair in _pairs(document, question)), index.parts(), strict=True)
        probability, part = max(found, default=(0.0, []))
        if probability < 0.5:
            return 1 - probability * (1 - self.threshold), []
        return (1 - probability) * self.threshold, part

    def _with_lacking(self, probability: float, lacking: Sequence[str]) -> float:
        if not lacking:
            return probability
        if self.name_penalty is None or regex.search(r"\d", "".join(lacking)):
            # Below any claim that passes, and still in the model's order among those that fail.
            return probability * self.threshold / 2
        left = probability * math.exp(-self.name_penalty * len(lacking))
        return left and left / (left + 1 - probability)

    def _probabilities(self, pairs: list[tuple[str, str]]) -> list[float]:
        try:
            found = list(map(float, self.entails([passage for passage, _ in pairs], [claim for _, claim in pairs])))
        except ErosError:
            raise
        except Exception as error:
            raise ErosError(f"the checker {describe_failure(error)}.") from error
        if len(found) != len(pairs) or not all(math.isfinite(p) and 0 <= p <= 1 for p in found):
            raise ErosError(
                f"the checker returned {found!r:.80} for {len(pairs)} claims. Return a probability, 0 to 1, for each."
            )
        return found


@dataclass(frozen=True)
class ClaimCheck:
    """Finds each claim that is not supported by `source`."""

    scorer: ClaimScorer
    source: str

    def __call__(self, summary: str, entities: Sequence[Entity]) -> list[Finding]:
        [claims] = self.scorer([(self.source, summary, entities)])
        failed = [Finding(FAILED_CLAIM, c.text, c.start, c.end) for c in claims if c.verdict != SUPPORTED]
        return failed if claims else [Finding(FAILED_CLAIM, "", 0, len(summary))]
