"""Defines the encoded sources. B is the rows, S source tokens, E copy candidates, D the model's width."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers.utils import ModelOutput


@dataclass
class Memory(ModelOutput):
    """Holds all that the decoder needs of the sources."""

    last_hidden_state: Tensor
    """[B, S, D]"""
    mask: Any = None
    """[B, S]"""
    present: Any = None
    """[B, E]: False for a padded slot. This field and the next four are None without a copy head."""
    entity_keys: Any = None
    """[B, E, D]"""
    entity_inputs: Any = None
    """[B, E, D]: the decoder's input after a copy, for the paper's head."""
    spellings: Any = None
    """[B, E, 2, L]: each entity's tokens, with and without a space before it."""
    relevance: Any = None
    """[B, E]: the logit of Global Relevance."""
    segments: Any = None
    """If the sources are packed, this divides them. The states are then one row, [1, N, D], and there is no mask."""
    tokens: Any = None
    """The count N is the sum of the mask. It is set if the host knows it without waiting for the device."""

    def rows(self, index: Tensor | list[int]) -> "Memory":
        shared = {"last_hidden_state": self.last_hidden_state} if self.segments else {}
        selected = {name: value[index] for name, value in self.items() if name not in (*shared, "tokens")}
        return Memory(**selected, **shared)
