"""ROUGE F1 as `rouge-score` gives it with stemming, for text in any script. Its tables for ROUGE-L are too slow."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import regex
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.scoring import fmeasure
from rouge_score.tokenizers import Tokenizer

from eros_extraction.sentences import split_sentences
from eros_extraction.separators import normalize_separators
from eros_extraction.words import UNSPACED, WORD_CHARACTER

_TOKEN = regex.compile(rf"{WORD_CHARACTER}+|{UNSPACED}\p{{M}}*", regex.VERSION1)
_stem = lru_cache(maxsize=100_000)(PorterStemmer().stem)


def tokens(text: str) -> list[str]:
    """Lower-cased words. The library's own tokenizer drops every letter outside a-z; on ASCII the two agree."""
    return _TOKEN.findall(unicodedata.normalize("NFC", normalize_separators(text)).lower())


def stems(text: str) -> list[str]:
    return [_stem(token) if len(token) > 3 and token.isascii() else token for token in tokens(text)]


class _AnyScript(Tokenizer):
    def tokenize(self, text: str) -> list[str]:
        return stems(text)


def rouge(kind: str, summary: str, reference: str) -> float:
    """F1 from 0 to 1. `kind` is `rouge1`, `rouge2`, `rougeL` or `rougeLsum`."""
    if kind == "rougeL":
        ours = stems(summary)
        theirs = stems(reference)
        return _f1(len(ours) - _lcs_rows(ours, theirs)[-1].bit_count(), len(ours), len(theirs))
    if kind == "rougeLsum":
        return _summary_level_lcs(_sentences(summary), _sentences(reference))
    return float(RougeScorer([kind], tokenizer=_AnyScript()).score(reference, summary)[kind].fmeasure)


def _f1(common: int, ours: int, theirs: int) -> float:
    return fmeasure(common / ours, common / theirs) if common else 0.0


def _lcs_rows(one: list[str], other: list[str]) -> list[int]:
    """The usual table, with an integer for each prefix of `other` (Hyyrö, 2004).

    A bit is 0 where that word of `one` makes the longest common subsequence longer.
    """
    places: dict[str, int] = {}
    for at, word in enumerate(one):
        places[word] = places.get(word, 0) | 1 << at
    everywhere = (1 << len(one)) - 1
    rows = [everywhere]
    for word in other:
        matches = rows[-1] & places.get(word, 0)
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & everywhere)
    return rows


def _lcs_places(one: list[str], other: list[str]) -> Iterator[int]:
    """In `one`, of the longest common subsequence that `rouge-score` would choose."""
    rows = _lcs_rows(one, other)
    at = len(one) - 1
    prefix = len(other)
    while at >= 0 and prefix:
        if one[at] == other[prefix - 1]:
            yield at
            at -= 1
            prefix -= 1
        elif rows[prefix] >> at & 1:
            at -= 1
        else:
            prefix -= 1


def _summary_level_lcs(ours: list[list[str]], theirs: list[list[str]]) -> float:
    """ROUGE-Lsum (Lin, 2004), from each text's sentences. A word counts at most as often as the summary has it."""
    matched = Counter[str]()
    for sentence in theirs:
        matched.update(sentence[at] for at in {at for own in ours for at in _lcs_places(sentence, own)})
    said = Counter(chain.from_iterable(ours))
    return _f1((matched & said).total(), said.total(), sum(map(len, theirs)))


def _sentences(text: str) -> list[list[str]]:
    """ROUGE-Lsum takes lines for sentences. Text that has lines already is left as its writer split it."""
    text = normalize_separators(text)
    return list(map(stems, text.split("\n") if "\n" in text.strip() else split_sentences(text)))
