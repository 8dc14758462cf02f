"""The matching rule for phrases: spans such as "to send you offers by post", which no summary repeats word for word."""

from collections import Counter

import regex

from eros_extraction.entity import Entity
from eros_extraction.index import WordIndex, terms
from eros_extraction.sentences import Span
from eros_extraction.word_lists import FUNCTION_WORDS, NEGATIONS
from eros_extraction.words import STOP

MIN_WORDS = 4
SHARE = 0.75
STRETCH = 3
"""The source may take this many times the phrase's length to say it."""

_AMOUNT_LABELS = {"CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"}
_ACTIONS = regex.compile(
    r"(?:sell|sold|rent|shar|disclos|transfer|collect|stor|keep|retain|delet|eras|remov|allow|prevent|block|enabl|disabl"
    r"|encrypt|track)(?:e|es|s|ed|red|ing|ring)?"
)
"""What a policy does with data. No other words can make up for one of these."""


def locate_phrase(entity: Entity, source: WordIndex) -> Span | None:
    """A short stretch of one sentence with most of a phrase's content words, and all its names, numbers and actions.

    The two must also agree in their negations. None is the answer for a name or an amount too, which is no phrase.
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
    lead = next(at for at, (word, _) in enumerate(found) if word in content)
    within = Counter[str]()
    first = 0
    best: tuple[int, Span] | None = None
    for last, word in hits:
        within[word] += 1
        while True:
            start, end = source.span(hits[first][0], last + 1)
            fits = end - start <= STRETCH * len(entity.text) and STOP not in source.words[hits[first][0] : last]
            if hits[first][0] == last or (fits and within[hits[first][1]] == 1):
                break
            within -= Counter([hits[first][1]])
            first += 1
        stretch = source.words[max(0, hits[first][0] - lead) : last + 1]
        agrees = bool(NEGATIONS.intersection(stretch)) == bool(NEGATIONS.intersection(spelled))
        if agrees and len(within) >= SHARE * len(content) and needed <= set(within) and len(within) > (best or (0,))[0]:
            best = len(within), (start, end)
    return best[1] if best else None
