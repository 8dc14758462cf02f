"""Splits text into the normalized words that the matching rule compares."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex
from text_to_num import alpha2digit

from eros_extraction.sentences import sentence_spans
from eros_extraction.separators import normalize_separators

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""These scripts are written without spaces, so each of their characters counts as a word."""

WORD_CHARACTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"

STOP = "."
"""This word stands between two sentences, so that no name is found across them."""

_WORD = regex.compile(
    rf"""
    (?P<word>
        (?:\p{{L}}\.)+\p{{L}}(?!{WORD_CHARACTER})                  # U.S.A
      | \d+(?:[.,]\d+)*(?:(?:st|nd|rd|th|s)(?!{WORD_CHARACTER}))?  # 1,000.5  3rd  1990s; a unit follows apart
      | {WORD_CHARACTER}+(?:\u00ad{WORD_CHARACTER}+)*
      | {UNSPACED}\p{{M}}*
      | [\p{{Sc}}%&]
    )
    (?:['’ʼ]s(?!{WORD_CHARACTER}))?
    """,
    regex.VERBOSE | regex.IGNORECASE | regex.VERSION1,
)
_COUNTED = regex.compile(rf"{UNSPACED}[\p{{M}}\p{{P}}]*|[\S--{UNSPACED}]+", regex.VERSION1)
_THOUSANDS = regex.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")
_LATIN_ACCENTS = regex.compile(r"(?<=\p{Latin})\p{M}+")  # In other scripts, a mark makes another letter.
_STROKES = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})

CARDINALS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
).split()
ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth".split()
_SPELLINGS = {word: alpha2digit(word, "en", 0) for word in CARDINALS + ORDINALS} | {"&": "and"}


def scan(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield each normalized word with its offsets and without its possessive, and `STOP` between two sentences."""
    text = normalize_separators(text)
    starts = [start for start, _ in reversed(sentence_spans(text))]
    previous_end = None
    for match in _WORD.finditer(text):
        starts_sentence = False
        while starts and starts[-1] <= match.start():
            starts_sentence = starts.pop() >= (previous_end or 0)
        if starts_sentence and previous_end is not None:
            yield STOP, previous_end, previous_end
        yield _normalize(match["word"]), match.start("word"), match.end("word")
        previous_end = match.end()


def words(text: str) -> tuple[str, ...]:
    return tuple(word for word, _, _ in scan(text))


def count_words(text: str) -> int:
    """Count the runs of characters between spaces. In a script without spaces, each character counts."""
    return len(_COUNTED.findall(normalize_separators(text)))


@lru_cache(maxsize=100_000)
def _normalize(word: str) -> str:
    word = unicodedata.normalize("NFKC", word).casefold().replace("\u00ad", "").replace(" ", "")
    word = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", word)).translate(_STROKES)
    if _THOUSANDS.fullmatch(word):
        return word.replace(",", "")
    return word if word[:1].isdigit() else _SPELLINGS.get(word, word.replace(".", ""))
