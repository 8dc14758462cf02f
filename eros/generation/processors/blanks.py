"""Keeps a search from writing blank tokens without end."""

import torch
from torch import Tensor
from transformers import LogitsProcessor

from eros.data.vocabulary import Vocabulary

MAX_BLANKS = 4
"""This many may come in a row. bart-large-cnn's 3-gram blocking allows three, so its usual output stays as it is."""


class NoRepeatBlankLogitsProcessor(LogitsProcessor):
    """Blocks a long run of blank tokens. bart-large can write <s>, or spaces, until the length limit."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.blanks = vocabulary.blanks

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        tails = input_ids[:, 1:][:, -MAX_BLANKS:].tolist()
        stuck = [len(tail) == MAX_BLANKS and self.blanks.issuperset(tail) for tail in tails]
        if not any(stuck):
            return scores
        silenced = scores.index_fill(1, input_ids.new_tensor(list(self.blanks)), -torch.inf)
        return torch.where(scores.new_tensor(stuck, dtype=torch.bool)[:, None], silenced, scores)
