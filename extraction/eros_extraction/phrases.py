"""Matches phrases such as "to send you offers by post", which no summary repeats word for word."""

from collections import Counter

import regex

from eros_extraction.entity import Entity
from eros_extraction.index import WordIndex, terms
from eros_extraction.sentences import Span
from eros_extraction.word_lists import FUNCTION_WORDS, NEGATIONS
from eros_extraction.words import STOP

MIN_WORDS = 4
MIN_SHARE = 0.75
MAX_LENGTH_RATIO = 3
"""The matching part of the source may be this many times as long as the phrase."""

_AMOUNT_LABELS = {"CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"}
_ACTIONS = regex.compile(
    r"(?:sell|sold|rent|shar|disclos|transfer|collect|stor|keep|retain|delet|eras|remov|allow|prevent|block|enabl|disabl"
    r"|encrypt|track)(?:e|es|s|ed|red|ing|ring)?"
)
"""These verbs say what a policy does with data, so a match must have each one that the phrase has."""


def locate_phrase(entity: Entity, source: WordIndex) -> Span | None:
    """Return a short part of one source sentence that matches the phrase, or None. Names and amounts are no phrases.

    The part must have most of the phrase's content words and all its names, numbers and actions. It must be negated
    if, and only if, the phrase is.
    """
    found = [(word, entity.text[start:end]) for readings, start, end in terms(entity.text) for word in readings[0]]
    spelled = {word: text for word, text in found if word != STOP}
    content = {word for word in spelled if word not in FUNCTION_WORDS | NEGATIONS}
    # The first word's capital may only be the sentence's.
    names = {w for w in content if not w.isalpha() or (spelled[w][0].isupper() and w != next(iter(spelled)))}
    if len(spelled) < MIN_WORDS or 2 * len(names) >= len(content) or entity.label in _AMOUNT_LABELS:
        return None
    needed = names | set(filter(_ACTIONS.fullmatch, content))
    hits = sorted((at, word) for word in content for at in source.find((word,)))
    leading_words = next(at for at, (word, _) in enumerate(found) if word in content)
    within = Counter[str]()
    first = 0
    best = None
    most_words = 0
    for last, word in hits:
        within[word] += 1
        while True:
            start, end = source.span(hits[first][0], last + 1)
            fits = (
                end - start <= MAX_LENGTH_RATIO * len(entity.text) and STOP not in source.words[hits[first][0] : last]
            )
            if hits[first][0] == last or (fits and within[hits[first][1]] == 1):
                break
            within -= Counter([hits[first][1]])
            first += 1
        stretch = source.words[max(0, hits[first][0] - leading_words) : last + 1]
        agrees = bool(NEGATIONS.intersection(stretch)) == bool(NEGATIONS.intersection(spelled))
        has_enough = len(within) >= MIN_SHARE * len(content) and needed <= set(within)
        if agrees and has_enough and len(within) > most_words:
            best = start, end
            most_words = len(within)
    return best
