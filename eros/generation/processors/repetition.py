"""Keeps a summary from repeating n-grams and words, except where its source needs them.

`eros export` copies this file beside the model, for use with plain transformers. So it imports nothing of eros.
"""

import re
from collections import Counter

from torch import Tensor
from transformers import (
    GenerationConfig,
    LogitsProcessor,
    LogitsProcessorList,
    NoRepeatNGramLogitsProcessor,
    PreTrainedTokenizerBase,
)

_NAME_OR_WORD = re.compile(r"(?:(?=\S*[A-ZÀ-ÞΑ-ΩА-Я\d])\S*\w (?:(?:of|the|and|for|de|van|von) ){0,2}(?=[^\sa-z]))*\S+")
_LONG_WORD = re.compile(r"\b[^\W\d_]{4,}\b")
_SENTENCE_END = re.compile(r"[.!?][\"”’)]?(?:\s|$)|\n")


def repetition_processors(
    generation: GenerationConfig, tokenizer: PreTrainedTokenizerBase, documents: list[str]
) -> LogitsProcessorList:
    """Return the processors that `generation` asks for. They replace transformers' own `no_repeat_ngram_size`."""
    processors = LogitsProcessorList()
    if size := generation.no_repeat_ngram_size:
        processors.append(NoRepeatNGramOutsideNamesLogitsProcessor(size, tokenizer, documents))
    if penalty := getattr(generation, "word_repetition_penalty", None):
        processors.append(RepeatedWordLogitsProcessor(penalty, tokenizer, documents))
    return processors


class NoRepeatNGramOutsideNamesLogitsProcessor(LogitsProcessor):
    """Blocks repeated n-grams, but never a token that continues a word or a name of the row's document."""

    def __init__(self, size: int, tokenizer: PreTrainedTokenizerBase, documents: list[str]) -> None:
        self.block = NoRepeatNGramLogitsProcessor(size)
        self.tokenizer = tokenizer
        self.names = ["\n".join(_NAME_OR_WORD.findall(document)) for document in documents]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        blocked = self.block(input_ids, scores)
        beams = len(scores) // len(self.names)
        for row, token in (blocked < scores).nonzero().tolist():
            if self.continues_name(row // beams, input_ids[row].tolist(), token):
                blocked[row, token] = scores[row, token]
        return blocked

    def continues_name(self, document: int, tokens: list[int], token: int) -> bool:
        """Return whether a name in the document has the last word of `tokens`, then `token`'s first letter or "'s"."""
        pair = [tokens[-32:], [*tokens[-32:], token]]
        before, after = self.tokenizer.decode(pair, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        word = re.search(r"[^\s(\[\"“‘]+ ?$", before.rstrip("\ufffd"))  # U+FFFD stands for an unfinished character.
        if word is None or after == before:
            return False
        # A lone space, or the sign before a speaker, does not yet say what follows. Blocking it joins two words.
        if re.fullmatch(r"\S+ |\S*[^\s#] [#@]", after[word.start() :]):
            return True
        end = word.end() + 1 + after[word.end() :].startswith(" ")
        continued = after[word.start() : end].rstrip("\ufffd")
        return re.sub(r"(?<=\S)['’]s?$", "", continued) in self.names[document]


class RepeatedWordLogitsProcessor(LogitsProcessor):
    """Penalizes a word that is repeated within a sentence, unless a source sentence repeats it as often."""

    def __init__(self, penalty: float, tokenizer: PreTrainedTokenizerBase, documents: list[str]) -> None:
        self.penalty = penalty
        self.tokenizer = tokenizer
        self.allowed = [dict[str, int]() for _ in documents]
        for allowed, document in zip(self.allowed, documents, strict=True):
            for sentence in _SENTENCE_END.split(document.lower()):
                for word, count in Counter(_LONG_WORD.findall(sentence)).items():
                    allowed[word] = max(count, allowed.get(word, 0))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = scores.clone()
        beams = len(scores) // len(self.allowed)
        for row, text in enumerate(self.tokenizer.decode(input_ids.tolist(), skip_special_tokens=True)):
            allowed = self.allowed[row // beams]
            written = _LONG_WORD.findall(_SENTENCE_END.split(text)[-1])
            counts = Counter(word.lower() for word in written)
            used_up = [word for word in written if counts[word.lower()] >= allowed.get(word.lower(), 0)]
            scores[row, self._first_tokens(used_up)] -= self.penalty
        return scores

    def _first_tokens(self, words: list[str]) -> list[int]:
        """Return the tokens that begin the words, capitalized or not. A single letter begins too many other words."""
        forms = [f" {form}" for word in words for form in (word, word.lower(), word.capitalize())]
        firsts = {ids[0] for ids in self.tokenizer(forms, add_special_tokens=False).input_ids} if forms else set()
        return [token for token in firsts if len(self.tokenizer.decode([token]).strip()) > 1]
