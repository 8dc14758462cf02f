"""Warns of letters, digits and currency signs that a model's vocabulary lacks, as T5's lacks "í" and "Ł"."""

from collections.abc import Iterable
from functools import cache

import regex

from eros.data.examples import Example
from eros.data.vocabulary import Vocabulary
from eros.terminal import log, some

_BEYOND_ASCII = regex.compile(r"[[\p{L}\p{Nd}\p{Sc}]--\p{ASCII}]\p{M}*|[a-zA-Z]\p{M}+", regex.VERSION1)
_LETTERS_SHOWN = 20


def warn_of_lost_letters(examples: Iterable[Example], vocabulary: Vocabulary) -> None:
    @cache
    def is_lost(letter: str) -> bool:
        return vocabulary.tokenizer.unk_token_id in vocabulary.tokenize(letter)[0]

    origins = []
    letters = dict[str, None]()
    for example in examples:
        if lost := list(filter(is_lost, _BEYOND_ASCII.findall(example.document))):
            origins.append(example.origin)
            letters |= dict.fromkeys(lost)
    if origins:
        shown = " ".join(list(letters)[:_LETTERS_SHOWN]) + (" and others" if len(letters) > _LETTERS_SHOWN else "")
        log.warning(
            f"the model's vocabulary lacks {shown}, which {len(origins)} documents have ({some(origins, 1)}). It "
            "misspells a name with one of them, unless a copy head copies it. BART's vocabulary has every letter."
        )
