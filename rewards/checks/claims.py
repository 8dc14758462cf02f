"""Checks what a summary says: each sentence is a claim, which a passage of the source must entail."""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple

import regex

from eros.extraction.entity import Entity
from eros.extraction.errors import ErosError
from eros.extraction.language import foreign_language
from eros.extraction.matching import supports, whole_value
from eros.extraction.plugins import describe_failure
from eros.extraction.sentences import Span
from eros.extraction.values import find_values
from eros.rewards.checks.evidence import evidence_index, units
from eros.rewards.checks.finding import Finding

SUPPORTED, UNSUPPORTED, UNVERIFIED = "supported", "unsupported", "unverified"
FAILED_CLAIM = "failed claim"
EVIDENCE_SHOWN = 3

Entails = Callable[[list[str], list[str]], Sequence[float]]
"""From passages and claims to the probability that each passage supports its claim."""

_WORST_FIRST = UNSUPPORTED, UNVERIFIED, SUPPORTED
_PRONOUN = regex.compile(r"""^["“‘'(•*\- ]*\K(?:(?P<person>He|She)|It|(?P<own>(?P<person>His|Her)|Its))\b""")
_POINTS_BACK = regex.compile(r"""["“‘'(•*\- ]*(?:They|Their|This|That|These|Those|Both|Such)\b""")
_NOT_SUBJECTS = {"CARDINAL", "DATE", "MONEY", "NORP", "ORDINAL", "PERCENT", "TIME", "VALUE"}
_WORD = regex.compile(r"[\p{L}\p{N}]")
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
    language: str | None
    """One that the checker does not know, if the claim or the source is in it."""


def questions(document: str, summary: str, entities: Sequence[Entity], languages: Collection[str]) -> list[Question]:
    index, source_language = evidence_index(document), foreign_language(document, languages)
    values = [Entity(summary[v.start : v.end], "VALUE", v.start, v.end) for v in find_values(summary)]
    # The tagger's span wins where there is one. An untagged "one" is a pronoun.
    untagged = [
        v for v in values if v.text.lower() != "one" and all(e.end <= v.start or v.end <= e.start for e in entities)
    ]
    named = sorted((whole_value(entity, summary) for entity in [*entities, *untagged]), key=lambda entity: entity.start)
    asked, subject, previous = [], None, ""
    for start, end in (span for span in units(summary) if _WORD.search(summary, *span)):
        text, within = summary[start:end], [entity for entity in named if start <= entity.start < end]
        hypothesis = _with_referent(" ".join(text.split()), subject, previous)
        if not refers_back(text):
            subject = next((entity for entity in within[:1] if _is_subject(entity, summary, start)), None)
            previous = hypothesis
        spans, lacking = index.search(hypothesis), [e.text for e in within if not supports(document, e)]
        language = source_language or foreign_language(text, languages)
        asked.append(Question((start, end), hypothesis, spans, index.passage(spans), lacking, language))
    return asked


def refers_back(sentence: str) -> bool:
    return bool(_PRONOUN.match(sentence) or _POINTS_BACK.match(sentence))


def _is_subject(entity: Entity, summary: str, sentence_start: int) -> bool:
    """Whether a name opens its sentence, and owns nothing there: in "Acme's buyers", the subject is the buyers."""
    opens = summary[sentence_start : entity.start] in ("", "The ")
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


def supported_part(summary: str, claims: Sequence[Claim]) -> str:
    """The claims that can stay, each with the white space that follows it."""
    spans = pairwise([*(claim.start for claim in claims), len(summary)])
    return "".join(summary[start:end] for start, end in compress(spans, can_stay(claims))).strip()


def worst_first(summaries: Sequence[Sequence[Claim]]) -> list[int]:
    """Their indices: the unsupported, then the unverified, then the supported, each by rising score."""
    results = list(map(overall, summaries))
    return sorted(range(len(results)), key=lambda at: (_WORST_FIRST.index(results[at][0]), results[at][1]))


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
        pairs = ((q.passage, q.hypothesis) for row in asked for q in row if not q.language)
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self._known]:
            self._known |= zip(new, self._probabilities(new), strict=True)
        claims = [[self._claim(*row[:2], q) for q in found] for row, found in zip(rows, asked, strict=True)]
        while len(self._known) > _PROBABILITIES_KEPT:
            self._known.popitem(last=False)
        return claims

    def _claim(self, document: str, summary: str, question: Question) -> Claim:
        evidence = [Evidence(document[start:end], start, end) for start, end in question.evidence[:EVIDENCE_SHOWN]]
        reason: str | None
        if question.language:
            score, verdict, reason = 0.0, UNVERIFIED, f"the checker does not know the language {question.language!r}"
        else:
            lacking = list(dict.fromkeys(question.lacking))
            score = self._with_lacking(self._known[question.passage, question.hypothesis], lacking)
            verdict = SUPPORTED if score >= self.threshold else UNSUPPORTED
            reason = f"the source lacks {', '.join(map(repr, lacking))}" if lacking else None
        return Claim(summary[slice(*question.span)], *question.span, score, verdict, reason, evidence)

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
