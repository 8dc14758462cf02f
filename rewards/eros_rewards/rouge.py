"""ROUGE F1 by `rouge-score`, with stemming, for text in any script."""

import unicodedata
from functools import lru_cache

import regex
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.scoring import fmeasure
from rouge_score.tokenizers import Tokenizer

from eros_extraction.sentences import split_sentences
from eros_extraction.words import UNSPACED, WORD_CHARACTER

_TOKEN = regex.compile(rf"{WORD_CHARACTER}+|{UNSPACED}\p{{M}}*", regex.VERSION1)
_stem = lru_cache(maxsize=100_000)(PorterStemmer().stem)


def tokens(text: str) -> list[str]:
    """Lower-cased words. The library's own tokenizer drops every letter outside a-z; on ASCII the two agree."""
    return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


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
        common = _longest_common_subsequence(ours, theirs)
        return fmeasure(common / len(ours), common / len(theirs)) if common else 0.0
    if kind == "rougeLsum":
        summary = _sentence_a_line(summary)
        reference = _sentence_a_line(reference)
    return float(RougeScorer([kind], tokenizer=_AnyScript()).score(reference, summary)[kind].fmeasure)


def _longest_common_subsequence(one: list[str], other: list[str]) -> int:
    """Its length. Each row of the usual table is the bits of one integer (Hyyrö, 2004)."""
    places: dict[str, int] = {}
    for at, word in enumerate(one):
        places[word] = places.get(word, 0) | 1 << at
    row = everywhere = (1 << len(one)) - 1
    for word in other:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & everywhere
    return len(one) - row.bit_count()


def _sentence_a_line(text: str) -> str:
    """ROUGE-Lsum takes lines for sentences. Text that has lines already is left as its writer split it."""
    return text if "\n" in text.strip() else "\n".join(split_sentences(text))
