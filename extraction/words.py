"""Text to normalized words: what the matching rule compares."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""Scripts written without spaces. Each of their characters counts as a word."""

WORD_CHARACTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"

STOP = "."
"""Stands between two sentences, so that no name is found across them."""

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
    (?P<stop>[.!?]+(?=["'’”)]*\s))?
    """,
    regex.VERBOSE | regex.IGNORECASE | regex.VERSION1,
)
_THOUSANDS = regex.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")
_ABBREVIATIONS = {"bros", "capt", "corp", "dept", "insp", "prof", "sept", "supt", "univ"}

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_SPELLINGS = {
    **{word: str(value) for value, word in enumerate(_UNITS.split())},
    **{word: str(10 * value) for value, word in enumerate(_TENS.split(), start=2)},
    **{
        word: f"{value}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(value, 'th') }"
        for value, word in enumerate(_ORDINALS.split(), start=1)
    },
    "&": "and",
}


def scan(text: str) -> Iterator[tuple[str, int, int]]:
    """Each normalized word with its offsets, without its possessive, and `STOP` after each sentence."""
    for match in _WORD.finditer(text):
        word = _normalize(match["word"])
        yield word, match.start("word"), match.end("word")
        # A full stop after a short word more often ends an abbreviation ("St. Louis") than a sentence.
        if match["stop"] and len(word) > 3 and word not in _ABBREVIATIONS:
            yield STOP, match.start("stop"), match.end("stop")


def words(text: str) -> tuple[str, ...]:
    """The normalized words of a short text, without a closing `STOP`."""
    found = tuple(word for word, _, _ in scan(text))
    return found[:-1] if found[-1:] == (STOP,) else found


@lru_cache(maxsize=100_000)
def _normalize(word: str) -> str:
    word = unicodedata.normalize("NFKC", word).casefold().replace("\u00ad", "").replace(" ", "")
    if _THOUSANDS.fullmatch(word):
        return word.replace(",", "")
    return word if word[0].isdigit() else _SPELLINGS.get(word, word.replace(".", ""))
