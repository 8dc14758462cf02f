"""Finds, by wording alone, the faults that an entailment model often misses: a new word, or lost context."""

from collections.abc import Collection

import regex

from eros_extraction.entity import Entity
from eros_extraction.support import supports
from eros_extraction.word_lists import FUNCTION_WORDS, NEGATION
from eros_rewards.claims.evidence import evidence_index
from eros_rewards.rouge import stems

_NUMERAL = regex.compile(r"(?<![\p{L}\d])\d+(?:[.,]\d+)*")
_CAPITALIZED = regex.compile(r"[\p{Lu}\p{Lo}]\p{L}+")
_PROPER_NAME = regex.compile(r"\p{Lu}\S*(?: \p{Lu}\S*)+")
_REST_OF_LABEL = regex.compile(r"[\w &]{0,30}[*_]*:")  # A tagger takes "**Data Retention:**" for a name.
_NO_NAMES = {"CARDINAL", "ORDINAL", "NORP"}
"""A source often implies a "Two" or a "French" that it does not spell out."""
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
_DEMONSTRATIVE = regex.compile(r"(?:This|These|Those|Such) \p{Ll}+")
_MAX_SENTENCES_BETWEEN = 1
"""This many other sentences may stand between a phrase such as "This data" and what the phrase refers to."""
FUNCTION_STEMS = set(stems(" ".join(FUNCTION_WORDS)))


def inventions(document: str, lacking: Collection[str]) -> tuple[int, int]:
    """Count the `lacking` entities with a capitalized word that the document lacks, and those with such a numeral.

    The other entities only recombine the document's words, as in "the full year 2020", and are mostly true.
    """

    def is_new(text: str, part: regex.Pattern[str]) -> bool:
        return any(not supports(document, Entity(word, "", 0, len(word))) for word in part.findall(text))

    values = {text for text in lacking if is_new(text, _NUMERAL)}
    return sum(is_new(text, _CAPITALIZED) for text in set(lacking) - values), len(values)


def is_invented(document: str, summary: str, lacking: Entity, is_cleared: bool) -> bool:
    """Return whether an entity that the document lacks has a new numeral or is a name, even one of known words.

    A tagger takes a role such as "the Service Provider" for a name. Words that the model has cleared count as a role,
    unless they name a person or join the document's own names.
    """
    names, values = inventions(document, [lacking.text])
    joins_names = all(word in document for word in _CAPITALIZED.findall(lacking.text))
    is_role = is_cleared and lacking.label not in ("PERSON", "PER") and not joins_names
    may_be_name = lacking.label not in _NO_NAMES and not is_role and not _REST_OF_LABEL.match(summary, lacking.end)
    return bool(values or (may_be_name and (names or _PROPER_NAME.fullmatch(lacking.text))))


def out_of_context(document: str, before: str, claim: str, nearest: str) -> str | None:
    """Return how the claim loses its context, or None. `before` is the summary's last self-contained sentence."""
    if (phrase := _DEMONSTRATIVE.match(claim)) and _changes_referent(phrase[0], document, before, claim):
        return f"in the source, {phrase[0]!r} points to something else"
    return "the source makes an exception" if _drops_exception(claim, nearest) else None


def _drops_exception(claim: str, sentence: str) -> bool:
    """Return whether the claim and the sentence make the same sweeping statement, but only the sentence limits it."""
    rule = _EXCEPTION.sub("", sentence)
    if rule == sentence or _QUALIFIED.search(claim) or not (_SWEEPING.search(claim) and _SWEEPING.search(rule)):
        return False
    return _shares_words(rule, claim, 0.5)


def _changes_referent(phrase: str, document: str, before: str, claim: str) -> bool:
    """Return whether `before` and `claim` are both copied from the source, where `claim` follows something else."""
    sentences = evidence_index(document).spans
    first, at = (_copied_from(document, text) for text in (before, claim))
    if first is None or at is None or not document.startswith(phrase, sentences[at][0]):
        return False
    between = sentences[first + 1 : at]
    others = sum(phrase.lower() not in document[slice(*span)].lower() for span in between)
    return first > at or others > _MAX_SENTENCES_BETWEEN


def _copied_from(document: str, text: str) -> int | None:
    """Return the index of the source sentence that has most of the text's words, or None."""
    index = evidence_index(document)
    best = index.search(text)[:1]
    return index.spans.index(best[0]) if best and _shares_words(document[slice(*best[0])], text, 0.8) else None


def _shares_words(sentence: str, claim: str, share: float) -> bool:
    words = set(stems(claim)) - FUNCTION_STEMS
    return len(words & set(stems(sentence))) >= share * max(1, len(words))
