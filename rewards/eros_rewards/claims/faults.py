"""Finds a claim's citations and its words at fault, from a token head's marks or else by wording alone."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from eros_extraction.sentences import Span
from eros_extraction.speakers import turns
from eros_extraction.statements import asserted_text
from eros_extraction.word_lists import FUNCTION_WORDS, NEGATION
from eros_rewards.claims.claim_heuristics import FUNCTION_STEMS
from eros_rewards.claims.questions import Question
from eros_rewards.rouge import stems

_WORD = regex.compile(r"[\p{Sc}\p{L}\p{N}]+(?:(?:['’]|(?<=\d)[.,](?=\d))[\p{L}\p{N}]+)*%?")
_LOGICAL = regex.compile(
    rf"{NEGATION}|nor|without|unless|except|may|might|must|will|can|could|should|always|all|only|some", regex.IGNORECASE
)
_IGNORED = FUNCTION_WORDS - {"may"} | set("was were been has have had do does did he she his her him but also".split())
_BRIDGED = 2
"""Words at fault with at most this many other content words between them form one span."""
_LONGEST_REPLACEMENT = 4
_SHARE_OF_STRONGEST = 0.5
"""A word is at fault if its mark is at least this share of the strongest mark."""
MAX_CITATIONS = 3
_MARK_NEEDED = 0.7, 0.1, 0.06
"""A further sentence is cited at this share of the strongest mark, if it adds none, one or more of a claim's words."""
_MAX_CHARS_TO_SPEAKER = 200
_MAX_CLEARED_MARK = 12
"""This is 5% of 255. On validation rows, roles were marked below it, and planted names above it."""


def marked_sentences(document: str, question: Question, marks: bytes) -> list[Span]:
    """Return the sentences that a token head marks as evidence, the strongest first."""
    strengths = {}
    for span in question.evidence:
        text = " ".join(document[slice(*span)].split())
        strengths[span] = sum(marks[question.passage.index(text) :][: len(text)]) / len(text)
    words = {span: set(stems(document[slice(*span)])) for span in strengths}
    uncited = set(stems(question.hypothesis)) - FUNCTION_STEMS

    def worth(span: Span) -> float:
        return strengths[span] / _MARK_NEEDED[min(2, len(words[span] & uncited))]

    cited = [max(strengths, key=strengths.__getitem__)]
    while len(cited) < min(MAX_CITATIONS, len(strengths)):
        uncited -= words[cited[-1]]
        best = max((span for span in strengths if span not in cited), key=worth)
        if worth(best) <= strengths[cited[0]]:
            break
        cited.append(best)
    return _with_speakers(document, sorted(cited, key=lambda span: -strengths[span]))


def _with_speakers(document: str, cited: Sequence[Span]) -> list[Span]:
    """Begin each citation of a transcript at its speaker's label, if that is near, and join those of one turn."""
    labels = [start for start, _ in turns(document)]
    ends = dict[int, int]()
    for start, end in cited:
        near = (label for label in labels if 0 <= start - label <= _MAX_CHARS_TO_SPEAKER)
        first = next((label for label in near if "\n" not in document[label:start]), start)
        ends[first] = max(end, ends.get(first, 0))
    return list(ends.items())


def is_cleared(words: str, question: Question, marks: bytes) -> bool:
    """Return whether a token head is sure that these words of a claim are not wrong."""
    start = question.hypothesis.find(words)
    return bool(marks) and start >= 0 and max(marks[start : start + len(words)]) <= _MAX_CLEARED_MARK


def words_at_fault(summary: str, question: Question, quote: str, marks: bytes = b"") -> list[Span]:
    """Return the entities that the source lacks, or else the words that a token head `marks`.

    Without marks, return the words that the passage or `quote` lacks, or else the claim.
    """
    if question.lacking:
        return sorted({(entity.start, entity.end) for entity in question.lacking})
    start, end = question.span
    words = list(_WORD.finditer(asserted_text(summary), start, end))
    # The hypothesis has the claim's words in their order, with any lead-in or table header among them.
    asked = list(_WORD.finditer(question.hypothesis)) if marks else []
    shared = SequenceMatcher(None, [w[0] for w in words], [w[0] for w in asked], autojunk=False).get_matching_blocks()
    strengths = {at + n: max(marks[slice(*asked[to + n].span())]) for at, to, size in shared for n in range(size)}
    if strongest := max(strengths.values(), default=0):
        return _joined(words, [at for at in strengths if strengths[at] >= _SHARE_OF_STRONGEST * strongest], 0)
    words = [word for word in words if word[0].lower() not in _IGNORED]
    for text in (question.passage, quote):
        known = set(stems(text))
        if new := [at for at, word in enumerate(words) if not known.issuperset(stems(word[0]))]:
            return _joined(words, new, _BRIDGED)
    return [question.span]


def differing_words(quote: str, claim: str) -> list[Span]:
    """Return the quote's words that the claim replaces, and the negations, modals and exceptions that it leaves out."""
    quote_words = list(_WORD.finditer(quote))
    claim_words = [word.casefold() for word in _WORD.findall(claim)]
    folded = [word[0].casefold() for word in quote_words]
    changes = SequenceMatcher(None, folded, claim_words, autojunk=False).get_opcodes()
    replaced = {
        at
        for kind, first, last, _, _ in changes
        if kind == "replace" and last - first <= _LONGEST_REPLACEMENT and len(changes) > 1
        for at in range(first, last)
    }
    differ = (at for at, word in enumerate(folded) if at in replaced or _LOGICAL.fullmatch(word))
    left_out = [at for at in differ if folded[at] not in claim_words and folded[at] not in _IGNORED]
    return _joined(quote_words, left_out, 0)


def _joined(words: Sequence[regex.Match[str]], chosen: Sequence[int], bridged: int) -> list[Span]:
    spans: list[Span] = []
    for before, at in zip([None, *chosen], chosen, strict=False):
        goes_on = before is not None and at - before <= bridged + 1
        spans.append((spans.pop()[0] if goes_on else words[at].start(), words[at].end()))
    return spans
