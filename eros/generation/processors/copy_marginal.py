"""Search over texts, where the model chooses among tokens and copies.

A name can be spelled, copied, or partly each. A search over actions would split its probability among those ways, and
fill its beams with one text. So the search here takes tokens, and each beam carries all the ways to write its text.
N is the rows times their beams, V the vocabulary, E copy candidates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from eros.data.batches import PAD
from eros.model.heads.copy import IMPOSSIBLE
from eros.model.spancopy import SpanCopyModel
from eros.model.spellings import Spellings

Tokens = tuple[int, ...]
Beam = tuple[int, Tokens]
"""A document's number, and the decoder's inputs so far."""


class Way(NamedTuple):
    """All the sequences of actions that wrote a text and still owe the same tokens of a copy."""

    log_share: float
    """Of the text's probability."""
    actions: Tokens
    """One of them, with copies wherever it can have them. Each has `PAD` in front of it for its forced steps."""


Ways = dict[Tokens, Way]
"""By the tokens that are owed. The way that owes none is free to choose its next action."""


class CopyMarginalLogitsProcessor(LogitsProcessor):
    """From the scores of actions [N, V + E] to those of the next token. No copy is left to choose.

    `rules` act on the actions first, and see as `input_ids` those of the free way.
    """

    def __init__(self, model: SpanCopyModel, spellings: Sequence[Spellings], rules: Sequence[LogitsProcessor]) -> None:
        self.vocabulary = model.vocabulary
        self.opening = tuple(model.opening)
        self.spellings = spellings
        self.rules = LogitsProcessorList(rules)
        self._ways: dict[Beam, Ways] = {}
        self._last_rows: dict[Beam, int] = {}
        self._last_scores = np.empty((0, 0))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if input_ids.shape[1] < len(self.opening):
            return scores
        size = self.vocabulary.size
        per_document = len(input_ids) // len(self.spellings)
        beams = [(at // per_document, tuple(tokens)) for at, tokens in enumerate(input_ids.tolist())]
        ways = [self._ways_to(beam) for beam in beams]
        free = [own.get((), Way(-math.inf, tokens)) for own, (_, tokens) in zip(ways, beams, strict=True)]
        scores = self.rules(input_ids.new_tensor([way.actions for way in free]), scores)
        self._last_rows = {beam: at for at, beam in enumerate(beams)}
        self._last_scores = scores.cpu().numpy()

        merged = self._last_scores + np.array([[way.log_share] for way in free], np.float32)
        for row, own, beam in zip(merged, ways, beams, strict=True):
            firsts = [name[0] for name in self._names(beam)]
            np.logaddexp.at(row, firsts, row[size : size + len(firsts)].copy())
            for owed in filter(None, own):
                row[owed[0]] = np.logaddexp(row[owed[0]], own[owed].log_share)
        merged[:, size:] = -np.inf
        return torch.from_numpy(merged).to(scores.device)

    def actions(self, document: int, tokens: Sequence[int]) -> list[int]:
        """The tokens and copies that write a sequence which the search returned. A copy that it cut off is whole."""
        end = self.vocabulary.end_id
        ended = tokens[-1] == end
        ways = self._ways_to((document, (*self.opening, *(tokens[:-1] if ended else tokens))))
        way = ways[()] if ended and () in ways else max(ways.values())
        return [action for action in way.actions[len(self.opening) :] if action != PAD] + [end] * ended

    def _names(self, beam: Beam) -> list[Sequence[int]]:
        """The tokens that a copy of each candidate would write next."""
        document, tokens = beam
        attached = self.vocabulary.attaches(tokens)
        return [forms[attached] for forms in self.spellings[document] if forms[attached]]

    def _ways_to(self, beam: Beam) -> Ways:
        if beam not in self._ways:
            document, tokens = beam
            parent = document, tokens[:-1]
            followed = self._followed(parent, tokens[-1]) if parent in self._last_rows else {}
            # There are none at the start, or for a beam that was given up and has been filled with anything.
            self._ways[beam] = followed or {(): Way(0.0, tokens)}
        return self._ways[beam]

    def _followed(self, beam: Beam, token: int) -> Ways:
        """The ways of a beam of the last step, once `token` has come next."""
        size = self.vocabulary.size
        before = self._ways[beam]
        scores = self._last_scores[self._last_rows[beam]]
        copies = [(owed[1:], way) for owed, way in before.items() if owed[:1] == (token,)]
        spelled = []
        if (free := before.get(())) and token < size:
            spelled.append(((), Way(free.log_share + float(scores[token]), (*free.actions, token))))
            for action, name in enumerate(self._names(beam), start=size):
                if name[0] == token:
                    actions = (*free.actions, *[PAD] * (len(name) - 1), action)
                    copies.append((tuple(name[1:]), Way(free.log_share + float(scores[action]), actions)))
        ways: Ways = {}
        for owed, way in sorted(copies, key=lambda item: item[1], reverse=True) + spelled:
            if owed in ways:
                ways[owed] = Way(float(np.logaddexp(ways[owed].log_share, way.log_share)), ways[owed].actions)
            elif way.log_share > IMPOSSIBLE / 2:
                ways[owed] = way
        total = float(np.logaddexp.reduce([way.log_share for way in ways.values()]))
        return {owed: Way(way.log_share - total, way.actions) for owed, way in ways.items()}
