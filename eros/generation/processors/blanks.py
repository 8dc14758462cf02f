"""Repetition that n-gram blocking cannot see: of a name, since to it a copy is one id, and of blank tokens.

A stutter, as in "Gen Gen Golan" or "Sun Media Media", is ruled out. A name that the sentence has already, as in
"Coventry beat Coventry", is only made less likely, since it can be right.
"""

import torch
from torch import Tensor
from transformers import LogitsProcessor

from eros.data.batches import PAD
from eros.data.vocabulary import Vocabulary

STUTTER_PENALTY = 1000.0
"""In nats. Less than `IMPOSSIBLE`, so that steering can still insist on a name."""
REPEAT_PENALTY = 4.0
"""On XSum validation rows, 2 left some plain repeats, and 5 changed little more."""
_ACTIONS_BACK = 40
MAX_BLANKS = 4
"""In a row. bart-large-cnn's own 3-gram blocking allows three of a kind, so its usual output stays as it is."""


def stutters(before: list[str], name: list[str]) -> bool:
    """Whether a name begins as these words end, or holds the name that they end with."""
    if not before or not name:
        return False
    ending, whole = ([word.casefold() for word in words] for words in (before[-len(name) :], name))
    if any(ending[-count:] == whole[:count] for count in range(1, len(whole) + 1)):
        return True
    return len(before[-1]) > 1 and before[-1][0].isupper() and any(word.startswith(before[-1]) for word in name)


class NoRepeatEntityLogitsProcessor(LogitsProcessor):
    """`spellings` [B, E, L] are the tokens of each document's copy candidates."""

    def __init__(self, vocabulary: Vocabulary, spellings: Tensor) -> None:
        self.size, self.pieces, self.stops = vocabulary.size, vocabulary.pieces, vocabulary.stops
        self.tokens = [[[token for token in name if token != PAD] for name in row] for row in spellings.tolist()]
        self.texts = [["".join(self.pieces[token] for token in name) for name in row] for row in self.tokens]
        self.folded = [[text.casefold() for text in row] for row in self.texts]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        beams, tails = len(input_ids) // len(self.tokens), input_ids[:, -_ACTIONS_BACK:].tolist()
        found = [(at, *cost) for at, tail in enumerate(tails) for cost in self._costs(at // beams, tail).items()]
        if not found:
            return scores
        rows, actions, costs = map(list, zip(*found, strict=True))
        scores = scores.clone()
        scores[rows, actions] -= scores.new_tensor(costs)
        return scores

    def _costs(self, document: int, tail: list[int]) -> dict[int, float]:
        size, texts, costs = self.size, self.texts[document], {}
        start = max((at + 1 for at, action in enumerate(tail) if action < size and self.stops[action]), default=0)
        sentence = "".join(self.pieces[action] if action < size else texts[action - size] for action in tail[start:])
        if not (before := sentence.split()):
            return {}
        last, said = before[-1].casefold(), f" {' '.join(before)} ".replace(",", " ").replace("'s ", " ")
        for slot, (name, folded) in enumerate(zip(texts, self.folded[document], strict=True)):
            if last in folded and stutters(before, name.split()):
                costs[size + slot] = STUTTER_PENALTY
            elif name and f"{name} " in said:
                costs[size + slot] = REPEAT_PENALTY
        if tail[-1] >= size:
            starts = [token for token in self.tokens[document][tail[-1] - size] if self.pieces[token][:1] == " "]
            repeats = [token for token in starts if self.pieces[token][1:2].isupper() or token == starts[-1]]
            costs |= {token: STUTTER_PENALTY for token in repeats if self.pieces[token].strip()}
        return costs


class NoRepeatBlankLogitsProcessor(LogitsProcessor):
    """bart-large can write <s>, or spaces, until the length limit."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.blanks = vocabulary.blanks

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        tails = input_ids[:, 1:][:, -MAX_BLANKS:].tolist()
        stuck = [len(tail) == MAX_BLANKS and self.blanks.issuperset(tail) for tail in tails]
        if not any(stuck):
            return scores
        silenced = scores.index_fill(1, input_ids.new_tensor(list(self.blanks)), -torch.inf)
        return torch.where(scores.new_tensor(stuck, dtype=torch.bool)[:, None], silenced, scores)
