"""A charge for saying a word twice in a sentence.

A model's card quotes this file from its first import on, so it imports nothing of eros.
"""

import re
from collections import Counter

from torch import Tensor
from transformers import LogitsProcessor, PreTrainedTokenizerBase


class RepeatedWordLogitsProcessor(LogitsProcessor):
    """Takes `penalty` off a word that its sentence has had, and as often as any sentence of the row's document has."""

    WORD = re.compile(r"\b[^\W\d_]{4,}\b")
    SENTENCE_END = re.compile(r"[.!?][\"”’)]?(?:\s|$)|\n")

    def __init__(self, penalty: float, tokenizer: PreTrainedTokenizerBase, documents: list[str]) -> None:
        self.penalty = penalty
        self.tokenizer = tokenizer
        self.allowed = [dict[str, int]() for _ in documents]
        for allowed, document in zip(self.allowed, documents, strict=True):
            for sentence in self.SENTENCE_END.split(document.lower()):
                for word, count in Counter(self.WORD.findall(sentence)).items():
                    allowed[word] = max(count, allowed.get(word, 0))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = scores.clone()
        for row, text in enumerate(self.tokenizer.decode(input_ids.tolist(), skip_special_tokens=True)):
            allowed = self.allowed[row * len(self.allowed) // len(scores)]
            said = self.WORD.findall(self.SENTENCE_END.split(text)[-1])
            counts = Counter(word.lower() for word in said)
            spent = [word for word in said if counts[word.lower()] >= allowed.get(word.lower(), 0)]
            scores[row, self.first_tokens(spent)] -= self.penalty
        return scores

    def first_tokens(self, words: list[str]) -> list[int]:
        """In either case. One of a single letter begins too many other words."""
        forms = [f" {form}" for word in words for form in (word, word.lower(), word.capitalize())]
        firsts = {ids[0] for ids in self.tokenizer(forms, add_special_tokens=False).input_ids} if forms else set()
        return [token for token in firsts if len(self.tokenizer.decode([token]).strip()) > 1]
