"""Splits raw text into sentences of words, and those words into the encoder's tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex
from transformers import PreTrainedTokenizerBase

from eros_extraction.sentences import Span, sentence_spans
from eros_extraction.words import WORD_CHARACTER

MAX_SENTENCE_WORDS = 100
TOKENS_PER_WORD = 4
"""A longer word, such as a key or an address, is represented by its first tokens. So no sentence is ever cut."""

# Every other mark is a word of its own, so raw text and text that was tokenized beforehand look the same.
_WORD = regex.compile(rf"{WORD_CHARACTER}+(?:[-.@_]{WORD_CHARACTER}+)*|\S", regex.VERSION1)


@dataclass(frozen=True)
class Sentence:
    words: list[Span]
    """Each word has its character offsets in the text."""
    ids: list[int]
    tokens: list[Span]
    """Each word has the indices in `ids` of its first and last token."""


class SentenceReader:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, positions: int | None) -> None:
        self.tokenizer = tokenizer
        wrapped = tokenizer("a", return_special_tokens_mask=True)
        special = wrapped["special_tokens_mask"]
        self.opening = wrapped["input_ids"][: special.index(0)]
        self.closing = wrapped["input_ids"][len(self.opening) + special.count(0) :]
        # Four positions are for special tokens, and for the two that RoBERTa keeps for padding.
        fitting = (positions - 4) // TOKENS_PER_WORD if positions and positions > 0 else MAX_SENTENCE_WORDS
        self.max_words = min(MAX_SENTENCE_WORDS, fitting)
        self._word_ids = lru_cache(maxsize=100_000)(self._tokenize)

    def __call__(self, text: str) -> Iterator[Sentence]:
        for words in words_by_sentence(text, self.max_words):
            ids = list(self.opening)
            tokens = []
            for start, end in words:
                first = len(ids)
                ids += self._word_ids(text[start:end])
                tokens.append((first, len(ids) - 1))
            yield Sentence(words, ids + self.closing, tokens)

    def _tokenize(self, word: str) -> Sequence[int]:
        ids = self.tokenizer(" " + word, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return ids["input_ids"][:TOKENS_PER_WORD] or [self.tokenizer.unk_token_id]


def words_by_sentence(text: str, max_words: int) -> Iterator[list[Span]]:
    """Yield each sentence's words. A sentence of more than `max_words` is split, after a comma if possible."""
    words: list[Span] = []
    starts = {start for start, _ in sentence_spans(text)}
    for word in _WORD.finditer(text):
        if words and word.start() in starts:
            yield words
            words = []
        elif len(words) == max_words:
            pauses = (at for at in range(max_words, max_words // 2, -1) if text[words[at - 1][0]] in ",;:")
            cut = next(pauses, max_words)
            yield words[:cut]
            words = words[cut:]
        words.append((word.start(), word.end()))
    if words:
        yield words
