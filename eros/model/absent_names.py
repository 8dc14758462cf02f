"""Finds the tokens with which a model could begin a name or a number that its source lacks, or guess a person's sex."""

import regex
import torch
from torch import Tensor

from eros.data.batches import SourceBatch
from eros.data.vocabulary import Vocabulary
from eros_extraction.word_lists import stop_words
from eros_extraction.words import words

_NAME_START = regex.compile(r"[\p{Lu}\p{Nd}\p{Sc}]")
_STOP_WORDS_THAT_ARE_NAMES = ("May", "Will")
_SEXES = {"he": "MALE", "him": "MALE", "his": "MALE", "she": "FEMALE", "her": "FEMALE"}


class AbsentNames:
    """Counts a token as in the source whatever its case and spacing. "Two" is the same as "2", and "her" as "she"."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        keys = list(map(_key, vocabulary.pieces))
        first: dict[str, int] = {}
        self._kinds = torch.tensor([first.setdefault(key, token) for token, key in enumerate(keys)])
        self._are_names = torch.tensor(list(map(_needs_source, vocabulary.pieces, keys)))
        self._filler = vocabulary.end_id

    def __call__(self, sources: SourceBatch) -> Tensor:
        """Return a mask [rows, vocabulary] of the tokens that need the source's support, and that the source lacks."""
        tokens = torch.cat([sources.ids, sources.spellings.flatten(1).to(sources.ids.device)], dim=1)
        kinds = self._kinds.to(tokens.device)
        are_names = self._are_names.to(tokens.device)
        seen = are_names.new_zeros(len(tokens), len(kinds))
        seen.scatter_(1, kinds[tokens.masked_fill(tokens < 0, self._filler)], True)
        return are_names & ~seen[:, kinds]


def _key(piece: str) -> str:
    key = " ".join(words(piece)) or piece.strip()
    return key if piece[:1].islower() else _SEXES.get(key, key)  # The end of "Fis|her" is no pronoun.


def _needs_source(piece: str, key: str) -> bool:
    """A stop word has its capital from beginning a sentence. A model that may not write "The" pastes a turn instead."""
    piece = piece.strip()
    is_ordinary = piece.istitle() and key in stop_words() and piece not in _STOP_WORDS_THAT_ARE_NAMES
    return key[:1].isdigit() or key in _SEXES.values() or (bool(_NAME_START.match(piece)) and not is_ordinary)
