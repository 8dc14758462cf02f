"""Computes ROUGE F1 as `rouge-score` does with stemming, for text in any script."""

import unicodedata
from functools import lru_cache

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
    """Return the lower-cased words. rouge-score's tokenizer drops every letter outside a-z; on ASCII the two agree."""
    return _TOKEN.findall(unicodedata.normalize("NFC", normalize_separators(text)).lower())


def stems(text: str) -> list[str]:
    return [_stem(token) if len(token) > 3 and token.isascii() else token for token in tokens(text)]


class _AnyScript(Tokenizer):
    def tokenize(self, text: str) -> list[str]:
        return stems(text)


def rouge(kind: str, summary: str, reference: str) -> float:
    """Return the F1 score, from 0 to 1. `kind` is `rouge1`, `rouge2`, `rougeL` or `rougeLsum`."""
    if kind == "rougeL":
        return _rouge_l(stems(summary), stems(reference))
    if kind == "rougeLsum":
        summary = _sentence_per_line(summary)
        reference = _sentence_per_line(reference)
    return float(RougeScorer([kind], tokenizer=_AnyScript()).score(reference, summary)[kind].fmeasure)


def _rouge_l(summary: list[str], reference: list[str]) -> float:
    """Compute ROUGE-L with each row of the longest common subsequence's table as one integer (Hyyrö, 2004).

    ROUGE-L scores every PPO sample, and this is 3 times as fast as rouge-score at 20 words, and 15 times at 200.
    """
    places: dict[str, int] = {}
    for at, word in enumerate(summary):
        places[word] = places.get(word, 0) | 1 << at
    all_bits = (1 << len(summary)) - 1
    row = all_bits  # A bit is 0 where that word of the summary makes the common subsequence longer.
    for word in reference:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & all_bits
    common = len(summary) - row.bit_count()
    return fmeasure(common / len(summary), common / len(reference)) if common else 0.0


def _sentence_per_line(text: str) -> str:
    """Put each sentence on a line, as ROUGE-Lsum expects. Text that has lines already stays as its writer split it."""
    text = normalize_separators(text)
    return text if "\n" in text.strip() else "\n".join(split_sentences(text))
