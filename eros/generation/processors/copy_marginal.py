"""Lets a search choose tokens by their marginal probability, summed over spelling and copying.

A name can be spelled, copied, or partly each. A search over actions would split its probability among those paths, and
fill its beams with one text. So the search takes tokens, and each beam carries all the paths that write its text.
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
"""A beam is known by its document's number and the decoder's inputs so far."""


class Path(NamedTuple):
    """Stands for all the action sequences that wrote a text, and that have the same tokens of a copy left to write."""

    log_share: float
    """The path has this share of the text's probability, as a logarithm."""
    actions: Tokens
    """One sequence stands for all, with copies wherever possible. A `PAD` before a copy marks a forced step."""


Paths = dict[Tokens, Path]
"""The key is the forced tokens that a path has left. The path with none is free to choose its next action."""


class CopyMarginalLogitsProcessor(LogitsProcessor):
    """Turns the scores of actions [N, V + E] into those of the next token, and masks the copies.

    `rules` act on the actions first, and get the free path's actions as `input_ids`.
    """

    def __init__(self, model: SpanCopyModel, spellings: Sequence[Spellings], rules: Sequence[LogitsProcessor]) -> None:
        self.vocabulary = model.vocabulary
        self.opening = tuple(model.opening)
        self.spellings = spellings
        self.rules = LogitsProcessorList(rules)
        self._paths: dict[Beam, Paths] = {}
        self._last_rows: dict[Beam, int] = {}
        self._last_scores = np.empty((0, 0))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if input_ids.shape[1] < len(self.opening):
            return scores
        size = self.vocabulary.size
        per_document = len(input_ids) // len(self.spellings)
        beams = [(at // per_document, tuple(tokens)) for at, tokens in enumerate(input_ids.tolist())]
        free = [self._paths_to(beam).get((), Path(-math.inf, beam[1])) for beam in beams]
        scores = self.rules(input_ids.new_tensor([path.actions for path in free]), scores)
        self._last_rows = {beam: at for at, beam in enumerate(beams)}
        self._last_scores = scores.cpu().numpy()

        merged = self._last_scores + np.array([[path.log_share] for path in free], np.float32)
        for row, beam in zip(merged, beams, strict=True):
            firsts = [name[0] for name in self._names(beam)]
            np.logaddexp.at(row, firsts, row[size : size + len(firsts)].copy())
            for forced, path in self._paths[beam].items():
                if forced:
                    row[forced[0]] = np.logaddexp(row[forced[0]], path.log_share)
        merged[:, size:] = -np.inf
        return torch.from_numpy(merged).to(scores.device)

    def actions(self, document: int, tokens: Sequence[int]) -> list[int]:
        """Return the tokens and copies that write a finished beam. A copy that the limit cut off is completed."""
        end = self.vocabulary.end_id
        ended = tokens[-1] == end
        paths = self._paths_to((document, (*self.opening, *(tokens[:-1] if ended else tokens))))
        path = paths[()] if ended and () in paths else max(paths.values())
        actions = [action for action in path.actions[len(self.opening) :] if action != PAD]
        return [*actions, end] if ended else actions

    def _names(self, beam: Beam) -> list[Sequence[int]]:
        """Return the tokens that a copy of each candidate would write next."""
        document, tokens = beam
        attached = self.vocabulary.attaches(tokens)
        return [forms[attached] for forms in self.spellings[document] if forms[attached]]

    def _paths_to(self, beam: Beam) -> Paths:
        if beam not in self._paths:
            document, tokens = beam
            parent = document, tokens[:-1]
            extended = self._extended(parent, tokens[-1]) if parent in self._last_rows else {}
            # There is no path at the start, or for a beam that was given up and has been filled with anything.
            self._paths[beam] = extended or {(): Path(0.0, tokens)}
        return self._paths[beam]

    def _extended(self, beam: Beam, token: int) -> Paths:
        """Return the paths of one of the last step's beams, once it is extended by `token`."""
        size = self.vocabulary.size
        before = self._paths[beam]
        scores = self._last_scores[self._last_rows[beam]]
        copies = [(forced[1:], path) for forced, path in before.items() if forced[:1] == (token,)]
        spelled = []
        if (free := before.get(())) and token < size:
            spelled.append(((), Path(free.log_share + float(scores[token]), (*free.actions, token))))
            for action, name in enumerate(self._names(beam), start=size):
                if name[0] == token:
                    actions = (*free.actions, *[PAD] * (len(name) - 1), action)
                    copies.append((tuple(name[1:]), Path(free.log_share + float(scores[action]), actions)))
        paths: Paths = {}
        for forced, path in sorted(copies, key=lambda item: item[1], reverse=True) + spelled:
            if forced in paths:
                log_share = float(np.logaddexp(paths[forced].log_share, path.log_share))
                paths[forced] = Path(log_share, paths[forced].actions)
            elif path.log_share > IMPOSSIBLE / 2:
                paths[forced] = path
        total = float(np.logaddexp.reduce([path.log_share for path in paths.values()]))
        return {forced: Path(path.log_share - total, path.actions) for forced, path in paths.items()}
