"""Biases decoding toward requested entities and a length, and bans excluded entities.

N is the rows times their beams, V the vocabulary, E copy candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import LogitsProcessor

from eros.data.batches import PAD, padded, padded_twice
from eros.model.heads.copy import IMPOSSIBLE
from eros.model.spancopy import SpanCopyModel


class Bias(NamedTuple):
    """Holds two biases for a copy, in nats."""

    among_copies: float
    """The first bias moves probability from other copies, so that an entity goes where the model wants some name."""
    toward_copying: float
    """The second bias moves probability from the tokens too."""


BIASES = (Bias(4, 0), Bias(12, 2), Bias(16, 4))
"""Each round has a bias for requested entities that are missing. In the last, a summary cannot end without them."""
_NEW_SENTENCE = 6.0
"""In the last round, this bias follows a full stop: toward a missing entity, or else toward the end token."""
FOCUS = Bias(3, 1)

SHORTEST = 0.8
"""From this share of the requested words on, a summary may end, and does so at the end of a sentence."""
_ENDING = 10.0
_OVERRUN = 25.0
"""A full stop's logit gains this much for each overrun as long as the requested length."""


@dataclass
class BiasPlan:
    """Holds one row's steering, in terms of actions."""

    required: list[list[int]]
    """For each requested entity, this lists the copies that would mention it."""
    focused: list[int]
    banned: set[int]
    words: int | None
    copy_words: list[int]
    copy_steps: list[int]
    """The two lists give each copy's number of words, and the number of steps that the copy takes."""
    level: int = 0
    """The level is an index into `BIASES`."""


class EntityBiasLogitsProcessor(LogitsProcessor):
    def __init__(self, model: SpanCopyModel, plans: Sequence[BiasPlan], max_new_tokens: int) -> None:
        self.vocabulary = model.vocabulary
        self.last_step = max_new_tokens
        device = model.device
        self.required = padded_twice([plan.required for plan in plans]).to(device)
        self.focused = padded([plan.focused for plan in plans]).to(device)
        self.banned = padded([sorted(plan.banned) for plan in plans]).to(device)
        self.copy_words = padded([plan.copy_words for plan in plans]).to(device)
        self.copy_steps = padded([plan.copy_steps for plan in plans]).to(device)
        self.continuations = torch.tensor(sorted(self.vocabulary.word_continuations), device=device)
        biases = [[*BIASES[plan.level], plan.level == len(BIASES) - 1] for plan in plans]
        self.biases = torch.tensor(biases, device=device)
        self.words = torch.tensor([plan.words or 0 for plan in plans], device=device)
        self.counts_words = any(plan.words for plan in plans)
        self.starts_word = torch.tensor(self.vocabulary.word_starts, device=device)
        self.ends_sentence = torch.tensor(self.vocabulary.stops, device=device)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Return the biased log-probabilities [N, V + E] of the next action, given the actions so far [N, T]."""
        size = self.vocabulary.size
        end = self.vocabulary.end_id
        row = torch.arange(len(self.words), device=scores.device).repeat_interleave(len(scores) // len(self.words))
        input_ids = torch.where(input_ids == PAD, input_ids[:, :1], input_ids)  # A forced step spells nothing more.
        scores = scores.masked_fill(_marked(self.banned[row], scores), IMPOSSIBLE)
        required = self.required[row]
        just_written = (required == input_ids[:, -1, None, None]).flatten(1).any(1, keepdim=True)
        scores[:, self.continuations] += IMPOSSIBLE * just_written  # "Acmes" would not be the name that was asked for.
        mentioned = (required.unsqueeze(-1) == input_ids[:, None, None]).flatten(2).any(2)
        missing = (required[..., 0] != PAD) & ~mentioned
        wanted = _marked(required.masked_fill(~missing.unsqueeze(-1), PAD).flatten(1), scores)
        among, toward, is_last_round = self.biases[row].T.unsqueeze(-1)
        stopped = self.ends_sentence[input_ids[:, -1].clamp(max=size - 1)] & (input_ids[:, -1] < size)
        new_sentence = _NEW_SENTENCE * is_last_round * stopped.unsqueeze(1)
        scores[:, end] += new_sentence[:, 0]
        focused = _marked(self.focused[row], scores) & ~_marked(input_ids, scores)
        for marked, bias in ((focused, FOCUS), (wanted, (among, toward + new_sentence))):
            scores[:, size:] = _biased(scores[:, size:], marked[:, size:], *bias)
        if self.counts_words:
            self._keep_to_length(input_ids, scores, row, stopped)
        steps = pad(self.copy_steps[row], (size, scores.shape[1] - size - self.copy_steps.shape[1]), value=1)
        needed = steps.gather(1, required.clamp(min=0).flatten(1)).view_as(required).amax(2)
        steps_needed = (needed * missing).sum(1, keepdim=True) * is_last_round
        scores[:, end] = scores[:, end].masked_fill(steps_needed[:, 0] > 0, IMPOSSIBLE)
        # Any other action would leave too few steps. Two are kept for a full stop and the end token.
        too_long = (steps_needed > 0) & (input_ids.shape[1] + steps_needed + steps >= self.last_step)
        return scores.masked_fill(too_long & ~wanted, IMPOSSIBLE).log_softmax(-1)

    def _keep_to_length(self, input_ids: Tensor, scores: Tensor, row: Tensor, stopped: Tensor) -> None:
        size = self.vocabulary.size
        end = self.vocabulary.end_id
        wanted = self.words[row]
        copied = input_ids >= size
        tokens = input_ids.clamp(max=size - 1)
        in_copies = self.copy_words[row].gather(1, (input_ids - size).clamp(0, self.copy_words.shape[1] - 1))
        share = torch.where(copied, in_copies, self.starts_word[tokens]).sum(1) / wanted
        scores[:, :size] += (_OVERRUN * (share - 1).clamp(min=0) * ~stopped).unsqueeze(1) * self.ends_sentence
        scores[:, end] += torch.where(share < SHORTEST, IMPOSSIBLE, _ENDING * (1 + share) * stopped)


def _marked(actions: Tensor, scores: Tensor) -> Tensor:
    """Turn padded lists of actions [N, K] into a mask [N, V + E]."""
    width = scores.shape[1]
    mask = torch.zeros(len(scores), width + 1, dtype=torch.bool, device=scores.device)
    return mask.scatter_(1, actions.masked_fill(actions == PAD, width), True)[:, :width]


def _biased(copies: Tensor, marked: Tensor, among: float | Tensor, toward: float | Tensor) -> Tensor:
    """Bias the `marked` copies' log-probabilities [N, E]. Only `toward` changes the total probability of copying."""
    copies = copies.clamp(min=IMPOSSIBLE)
    return copies.logsumexp(1, keepdim=True) + (copies + among * marked).log_softmax(1) + toward * marked
