"""N-gram blocking that breaks no word or name of the source.

A model's card quotes this file from its first import on, so it imports nothing of eros.
"""

import re

from torch import Tensor
from transformers import LogitsProcessor, NoRepeatNGramLogitsProcessor, PreTrainedTokenizerBase


class NoRepeatNGramOutsideNamesLogitsProcessor(LogitsProcessor):
    """As `no_repeat_ngram_size`, but a token may always go on with a word or a name of the row's document."""

    NAME_OR_WORD = re.compile(
        r"(?:(?=\S*[A-ZÀ-ÞΑ-ΩА-Я\d])\S*\w (?:(?:of|the|and|for|de|van|von) ){0,2}(?=[^\sa-z]))*\S+"
    )

    def __init__(self, size: int, tokenizer: PreTrainedTokenizerBase, documents: list[str]) -> None:
        self.block = NoRepeatNGramLogitsProcessor(size)
        self.tokenizer = tokenizer
        self.names = ["\n".join(self.NAME_OR_WORD.findall(document)) for document in documents]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        blocked = self.block(input_ids, scores)
        for row, token in (blocked < scores).nonzero().tolist():
            if self.goes_on(row * len(self.names) // len(scores), input_ids[row].tolist(), token):
                blocked[row, token] = scores[row, token]
        return blocked

    def goes_on(self, document: int, tokens: list[int], token: int) -> bool:
        """Whether a name of the document has the last word of `tokens`, and the first letter of `token` or "'s"."""
        pair = [tokens[-32:], [*tokens[-32:], token]]
        before, after = self.tokenizer.decode(pair, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        word = re.search(r"[^\s(\[\"“‘]+ ?$", before.rstrip("\ufffd"))  # That is the first bytes of a character.
        if word is None or after == before:
            return False
        # A lone space, or the sign before a speaker, does not yet say what follows. Blocking it joins two words.
        if re.fullmatch(r"\S+ |\S*[^\s#] [#@]", after[word.start() :]):
            return True
        end = word.end() + 1 + after[word.end() :].startswith(" ")
        return re.sub(r"(?<=\S)['’]s?$", "", after[word.start() : end].rstrip("\ufffd")) in self.names[document]
