"""Finds, by wording alone, the words at fault in a failed claim, and the words in which its evidence differs."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from eros_extraction.sentences import Span
from eros_extraction.statements import asserted_text
from eros_extraction.word_lists import FUNCTION_WORDS, NEGATION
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


def words_at_fault(summary: str, question: Question, quote: str) -> list[Span]:
    """Return the entities that the source lacks; else the words that the passage or `quote` lacks; else the claim."""
    if question.lacking:
        return sorted({(entity.start, entity.end) for entity in question.lacking})
    start, end = question.span
    words = [w for w in _WORD.finditer(asserted_text(summary), start, end) if w[0].lower() not in _IGNORED]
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
    return _joined(
        quote_words, [at for at in differ if folded[at] not in claim_words and folded[at] not in _IGNORED], 0
    )


def _joined(words: Sequence[regex.Match[str]], chosen: Sequence[int], bridged: int) -> list[Span]:
    spans: list[Span] = []
    for before, at in zip([None, *chosen], chosen, strict=False):
        goes_on = before is not None and at - before <= bridged + 1
        spans.append((spans.pop()[0] if goes_on else words[at].start(), words[at].end()))
    return spans
