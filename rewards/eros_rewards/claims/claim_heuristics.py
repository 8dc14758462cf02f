"""What wording tells of a claim where an entailment model is easily fooled: by a new word, or by what is left out."""

from collections.abc import Collection

import regex

from eros_extraction.entity import Entity
from eros_extraction.speakers import turns
from eros_extraction.support import supports
from eros_extraction.word_lists import FUNCTION_WORDS, NEGATION
from eros_rewards.claims.evidence import evidence_index
from eros_rewards.claims.retrieval import SHORT_DOCUMENT_CHARS
from eros_rewards.rouge import stems

_NUMERAL = regex.compile(r"(?<![\p{L}\d])\d+(?:[.,]\d+)*")
_CAPITALIZED = regex.compile(r"[\p{Lu}\p{Lo}]\p{L}+")
_SWEEPING = regex.compile(rf"\b(?:{NEGATION}|none|nothing|nobody|all|every\w*|always)\b", regex.I)
_EXCEPTION = regex.compile(
    r"\b(?:except|unless|(?:other than|save) (?:as|for|in|to|when|where)"
    r"|without (?:[\w'’]+ ){0,4}(?:consent|permission|approval|authori[sz]ation))\b[^,;.]*",
    regex.I,
)
_QUALIFIED = regex.compile(
    r"\b(?:except\w*|unless|other than|save|apart|aside|besides|exclud\w+|only|provided|if|when|where|until|without"
    r"|but|generally|usually|normally|mostly|by default)\b",
    regex.I,
)
_POINTER = regex.compile(r"(?:This|These|Those|Such) \p{Ll}+")
_ASIDES = 1
"""So many sentences may stand between a pointer and what it points to."""
_NO_CONTENT = set(stems(" ".join(FUNCTION_WORDS)))


def inventions(document: str, lacking: Collection[str]) -> tuple[int, int]:
    """How many of the entities that it lacks have a capitalized word that it nowhere has, and how many a numeral.

    The others put its own words together anew, as in "the full year 2020", and are mostly true.
    """

    def is_new(text: str, part: regex.Pattern[str]) -> bool:
        return any(not supports(document, Entity(word, "", 0, len(word))) for word in part.findall(text))

    values = {text for text in lacking if is_new(text, _NUMERAL)}
    return sum(is_new(text, _CAPITALIZED) for text in set(lacking) - values), len(values)


def is_chat(document: str) -> bool:
    return len(document) <= SHORT_DOCUMENT_CHARS and bool(turns(document))


def out_of_context(document: str, before: str, claim: str, nearest: str) -> str | None:
    """The reason, if the claim is so. `before` is the summary's last sentence that stands by itself."""
    if (pointer := _POINTER.match(claim)) and _moves(pointer[0], document, before, claim):
        return f"in the source, {pointer[0]!r} points to something else"
    return "the source makes an exception" if _drops_exception(claim, nearest) else None


def _drops_exception(claim: str, sentence: str) -> bool:
    """Whether both say "never" or "always" of the same thing, and only the sentence has an "except"."""
    rule = _EXCEPTION.sub("", sentence)
    if rule == sentence or _QUALIFIED.search(claim) or not (_SWEEPING.search(claim) and _SWEEPING.search(rule)):
        return False
    return _has(rule, claim, 0.5)


def _moves(pointer: str, document: str, before: str, claim: str) -> bool:
    """Whether both sentences are copied, and in the source the second does not follow the first."""
    sentences = evidence_index(document).spans
    first, at = (_copied_from(document, text) for text in (before, claim))
    if first is None or at is None or not document.startswith(pointer, sentences[at][0]):
        return False
    between = sentences[first + 1 : at]
    return first > at or sum(pointer.lower() not in document[slice(*span)].lower() for span in between) > _ASIDES


def _copied_from(document: str, text: str) -> int | None:
    """The number of the sentence that has most of its words, if one has."""
    index = evidence_index(document)
    return next((index.spans.index(s) for s in index.search(text)[:1] if _has(document[slice(*s)], text, 0.8)), None)


def _has(sentence: str, claim: str, share: float) -> bool:
    words = set(stems(claim)) - _NO_CONTENT
    return len(words & set(stems(sentence))) >= share * max(1, len(words))
