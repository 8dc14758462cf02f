"""Checks what a summary says: each sentence is a claim, which a passage of the source must entail."""

import math
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import NamedTuple

import regex

from eros_extraction.errors import ErosError
from eros_extraction.plugins import describe_failure
from eros_extraction.sentences import Span
from eros_extraction.speakers import turns
from eros_extraction.word_lists import ARTICLES
from eros_rewards.claims.calibration import Scoring, Signals
from eros_rewards.claims.claim_heuristics import inventions, is_invented
from eros_rewards.claims.evidence import EvidenceIndex, evidence_index
from eros_rewards.claims.faults import MAX_CITATIONS, is_cleared, marked_sentences, words_at_fault
from eros_rewards.claims.questions import Question, Row, questions, refers_back
from eros_rewards.claims.retrieval import SHORT_DOCUMENT_CHARS, Retrieve, by_words
from eros_rewards.rouge import stems

SUPPORTED = "supported"
UNSUPPORTED = "unsupported"
UNVERIFIED = "unverified"
CONTRADICTED = "contradicted"
NOT_FOUND = "not_found"


class Judgement(NamedTuple):
    """Holds the probabilities that a passage supports a claim and that it contradicts it. The rest is neutral."""

    supported: float
    contradicted: float = 0.0
    evidence: bytes = b""
    """A token head gives each character of the passage its probability of being evidence, from 0 to 255."""
    wrong: bytes = b""
    """It gives each character of the claim its probability of being wrong, on the same scale."""


Entails = Callable[[list[str], list[str]], Sequence[float | Judgement | None]]
"""A checker maps passages and claims to the probability that each passage supports its claim, or None for no answer."""
Views = Callable[[EvidenceIndex, Question], list[list[Span]]]
"""A view is the sentences of one passage that a claim is checked against. The best of a claim's views counts."""

_NO_ANSWER = "the checker gave no answer"
_WORST_FIRST = UNSUPPORTED, UNVERIFIED, SUPPORTED
_NO_TOPIC = ARTICLES.union(stems("any anything of on or and s specific details information data"))
_PROBABILITIES_KEPT = 10_000
_TIE_BREAK = 1e-6


@dataclass(frozen=True, slots=True)
class Evidence:
    """Quotes the source: `text` is `document[start:end]`. Only a PDF has a `page`."""

    text: str
    start: int
    end: int
    page: int | None = None


@dataclass(frozen=True, slots=True)
class Words:
    """Marks words of a summary: `text` is `summary[start:end]`."""

    text: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Claim:
    """Holds a claim's verdict. `text` is `summary[start:end]`, and the most relevant evidence comes first."""

    text: str
    start: int
    end: int
    score: float
    verdict: str
    reason: str | None
    evidence: list[Evidence]
    problem: str | None = None
    """An unsupported claim's problem is `contradicted` or `not_found`."""
    spans: list[Words] = field(default_factory=list)
    """These are the words at fault in an unsupported claim."""


def _evidence(document: str, spans: Sequence[Span]) -> list[Evidence]:
    return [Evidence(document[start:end], start, end) for start, end in spans[:MAX_CITATIONS]]


def with_pages(claims: Sequence[Claim], page_starts: Sequence[int]) -> list[Claim]:
    return [
        replace(claim, evidence=[replace(e, page=bisect_right(page_starts, e.start) or None) for e in claim.evidence])
        for claim in claims
    ]


def overall(claims: Sequence[Claim]) -> tuple[str, float]:
    """Return a summary's verdict and score, which are its weakest claim's. A summary with no claims is unverified.

    Two summaries often share their weakest claim, so the other claims break the tie, by a millionth at most.
    """
    verdicts = {claim.verdict for claim in claims} or {UNVERIFIED}
    verdict = next(worst for worst in _WORST_FIRST if worst in verdicts)
    weakest, *others = sorted(claim.score for claim in claims) or [0.0]
    return verdict, weakest * (1 - _TIE_BREAK * (1 - math.prod(others)))


def is_unanswered(claims: Sequence[Claim]) -> bool:
    """Tell whether the checker gave no answer for one of a summary's claims, so that its score means nothing."""
    return any(claim.reason == _NO_ANSWER for claim in claims)


def can_stay(claims: Sequence[Claim]) -> list[bool]:
    """Return whether each claim stays when failing claims are dropped, along with any that refer back to those."""
    kept: list[bool] = []
    for claim in claims:
        kept.append(claim.verdict == SUPPORTED and not (kept and not kept[-1] and refers_back(claim.text)))
    return kept


def failing_spans(summary: str, claims: Sequence[Claim]) -> Iterator[Span]:
    """Yield the spans, which may overlap, of the claims that cannot stay. A line on which none stays is one span."""
    staying = list(compress(claims, can_stay(claims)))
    for claim in (claim for claim in claims if claim not in staying):
        line = summary.rfind("\n", 0, claim.start) + 1, summary.find("\n", claim.end) + 1 or len(summary)
        beside = [other for other in claims if other.start < line[1] and line[0] < other.end]
        if not any(other in staying for other in beside):
            yield line
        elif claim != beside[-1]:
            yield claim.start, beside[beside.index(claim) + 1].start
        else:
            yield max(other.end for other in beside if other in staying), len(summary[: line[1]].rstrip())


def supported_part(summary: str, claims: Sequence[Claim]) -> str:
    """Return the summary without the claims that cannot stay. The result is empty if no claim can stay."""
    dropped = {at for span in failing_spans(summary, claims) for at in range(*span)}
    left = (character for at, character in enumerate(summary) if at not in dropped)
    return "".join(left).strip() if any(can_stay(claims)) else ""


def worst_first(summaries: Sequence[Sequence[Claim]]) -> list[int]:
    """Return the summaries' indices: the unsupported, then the unverified, then the supported, each by rising score."""
    results = list(map(overall, summaries))
    return sorted(range(len(results)), key=lambda at: (_WORST_FIRST.index(results[at][0]), results[at][1]))


@dataclass
class ClaimScorer:
    """Asks `entails` once for each passage and claim, however many summaries share them.

    Without `views`, a claim has one passage, so that its cost does not grow with the document.
    """

    entails: Entails
    scoring: Scoring
    languages: Collection[str]
    views: Views = lambda index, question: []
    retrieve: Retrieve = by_words
    cites: bool = True
    """A reward needs no citations, nor the model's second look that tells `contradicted` from `not_found`."""
    _known: OrderedDict[tuple[str, str], Judgement | None] = field(default_factory=OrderedDict, repr=False)

    def __call__(self, rows: Sequence[Row]) -> list[list[Claim]]:
        """Return the claims of each row, which holds a document, its summary and the summary's entities."""
        asked = self._ask(rows)
        return [[self._claim(*row[:2], *pair) for pair in found] for row, found in zip(rows, asked, strict=True)]

    def signals(self, rows: Sequence[Row]) -> list[list[Signals]]:
        """Return the signals that a calibration would weigh, for each claim of each row."""
        weighed = ([q for q, passages in found if passages and not q.absent] for found in self._ask(rows))
        return [
            [self._signals(row[0], q, self._answer(q.passage, q)) for q in found]
            for row, found in zip(rows, weighed, strict=True)
        ]

    def _ask(self, rows: Sequence[Row]) -> list[list[tuple[Question, dict[str, list[Span]]]]]:
        """Return each row's questions with their passages, and store the model's answers in `_known`."""
        while len(self._known) > _PROBABILITIES_KEPT:
            self._known.popitem(last=False)
        found = zip(rows, questions(rows, self.languages, self.retrieve), strict=True)
        asked = [[(question, self._passages(row[0], question)) for question in own] for row, own in found]
        flat = list(chain.from_iterable(asked))
        self._learn([(passage, question.hypothesis) for question, passages in flat for passage in passages])
        # A model that marks its evidence needs no second look at the retriever's best sentence.
        unmarked = [q for q, passages in flat if passages and not self._answer(q.passage, q).evidence]
        self._learn([(q.nearest, q.hypothesis) for q in unmarked if q.nearest and not q.absent])
        return asked

    def _learn(self, pairs: list[tuple[str, str]]) -> None:
        if not (new := [pair for pair in dict.fromkeys(pairs) if pair not in self._known]):
            return
        try:
            given = list(self.entails([passage for passage, _ in new], [claim for _, claim in new]))
            found = [p if p is None or isinstance(p, Judgement) else Judgement(float(p)) for p in given]
        except ErosError:
            raise
        except Exception as error:
            raise ErosError(f"the checker {describe_failure(error)}.") from error
        if len(found) != len(new) or not all(0 <= p <= 1 for answer in found for p in (answer or ())[:2]):
            advice = "Return a probability, 0 to 1, for each."
            raise ErosError(f"the checker returned {given!r:.80} for {len(new)} claims. {advice}")
        self._known |= zip(new, found, strict=True)

    def _answer(self, passage: str, question: Question) -> Judgement:
        return self._known.get((passage, question.hypothesis)) or Judgement(0.0)

    def _signals(self, document: str, question: Question, answer: Judgement) -> Signals:
        return Signals(
            answer.supported,
            0.0 if answer.evidence else self._answer(question.nearest, question).contradicted,
            *inventions(document, [entity.text for entity in question.lacking]),
            bool(question.out_of_context),
            len(document) <= SHORT_DOCUMENT_CHARS and bool(turns(document)),
        )

    def _passages(self, document: str, question: Question) -> dict[str, list[Span]]:
        """Map each passage that the model is asked about to the passage's sentences."""
        if question.unverifiable:
            return {}
        index = evidence_index(document)
        views = index.parts() if question.absent else self.views(index, question)
        return {index.passage(view): view for view in views} or {question.passage: question.evidence}

    def _claim(self, document: str, summary: str, question: Question, passages: dict[str, list[Span]]) -> Claim:
        judged = [(answer, view) for own, view in passages.items() if (answer := self._known[own, question.hypothesis])]
        text = summary[slice(*question.span)]
        if not judged or len(judged) < len(passages):
            why = question.unverifiable or _NO_ANSWER
            return Claim(text, *question.span, 0.0, UNVERIFIED, why, _evidence(document, question.evidence))
        best, view = max(judged, key=lambda pair: pair[0].supported)
        quoted = sorted(question.evidence, key=lambda span: span not in view)
        problem = reason = None
        if question.absent:
            score, quoted = self._absence(document, question.absent, best.supported, view)
            if quoted:
                problem = CONTRADICTED
                reason = "the source mentions it"
        else:
            lacking = list(dict.fromkeys(entity.text for entity in question.lacking))
            signals = self._signals(document, question, best)
            score = self._score(signals, lacking)
            cleared = ((entity, is_cleared(entity.text, question, best.wrong)) for entity in question.lacking)
            if self.scoring.fail_inventions and any(is_invented(document, summary, *pair) for pair in cleared):
                score *= self.scoring.threshold
            reason = f"the source lacks {', '.join(map(repr, lacking))}" if lacking else question.out_of_context
            if best.evidence and self.cites:
                quoted = marked_sentences(document, question, best.evidence)
            if score < self.scoring.threshold:
                nearest = next((answer for answer, own in judged if quoted[:1] and quoted[0] in own), best)
                if self.cites and best.evidence and best.contradicted > 0.5:  # The first citation must do so alone.
                    self._learn([(sentence := evidence_index(document).passage(quoted[:1]), question.hypothesis)])
                    nearest = self._answer(sentence, question)
                problem = CONTRADICTED if max(nearest.contradicted, signals.contradiction) > 0.5 else NOT_FOUND
        evidence = _evidence(document, quoted)
        faults = words_at_fault(summary, question, evidence[0].text if evidence else "", best.wrong) if problem else []
        verdict = UNSUPPORTED if problem else SUPPORTED
        spans = [Words(summary[start:end], start, end) for start, end in faults]
        return Claim(text, *question.span, score, verdict, reason, evidence, problem, spans)

    def _absence(self, document: str, topic: str, probability: float, part: list[Span]) -> tuple[float, list[Span]]:
        """Score a claim that `topic` is absent, and return any sentences that mention it, in words or in meaning."""
        if mentions := evidence_index(document).with_all(set(stems(topic)) - _NO_TOPIC or set(stems(topic))):
            return 0.0, mentions
        if probability < 0.5:
            return 1 - probability * (1 - self.scoring.threshold), []
        return (1 - probability) * self.scoring.threshold, part

    def _score(self, signals: Signals, lacking: Sequence[str]) -> float:
        calibration = self.scoring.calibration
        probability = calibration(signals) if calibration else signals.passage
        if not lacking or (calibration and self.scoring.name_penalty is None):
            return probability
        if (penalty := self.scoring.name_penalty) is None or any(regex.search(r"\d", text) for text in lacking):
            # The score is below that of any claim that passes, and keeps the model's order among those that fail.
            return probability * self.scoring.threshold / 2
        if calibration:
            return replace(calibration, names=penalty)(signals)
        lowered = probability * math.exp(-penalty * len(lacking))  # This lowers the log-odds by the penalty.
        return lowered / (lowered + 1 - probability) if lowered else 0.0
