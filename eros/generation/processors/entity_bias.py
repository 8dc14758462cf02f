"""Biases toward requested entities and a length, and bans on excluded ones.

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
    """In nats."""

    among_copies: float
    """Moves probability from other copies, so that an entity goes where the model wants some name."""
    toward_copying: float
    """Moves it from the tokens too."""


BIASES = (Bias(4, 0), Bias(12, 2), Bias(16, 4))
"""For a requested entity that is still missing, in each round. In the last, a summary cannot end without it."""
_NEW_SENTENCE = 6.0
"""In the last round, the bias after a full stop: to begin with a missing entity, or else to end."""
FOCUS = Bias(3, 1)

SHORTEST = 0.8
"""The share of the wanted words from which a summary may end, and does so at the end of a sentence."""
_ENDING = 10.0
_OVERRUN = 25.0
"""Added to a full stop's logit for each overrun as long as the wanted length."""


@dataclass
class BiasPlan:
    """One row's steering, in actions."""

    required: list[list[int]]
    """For each requested entity, the copies that would mention it."""
    favored: list[int]
    banned: set[int]
    words: int | None
    copy_words: list[int]
    copy_steps: list[int]
    """For each copy, its words, and the steps that it takes."""
    level: int = 0
    """Which of `BIASES`."""


class EntityBiasLogitsProcessor(LogitsProcessor):
    def __init__(self, model: SpanCopyModel, plans: Sequence[BiasPlan], max_new_tokens: int) -> None:
        self.vocabulary = model.vocabulary
        self.last_step = max_new_tokens
        device = model.device
        self.required = padded_twice([plan.required for plan in plans]).to(device)
        self.favored = padded([plan.favored for plan in plans]).to(device)
        self.banned = padded([sorted(plan.banned) for plan in plans]).to(device)
        self.copy_words = padded([plan.copy_words for plan in plans]).to(device)
        self.copy_steps = padded([plan.copy_steps for plan in plans]).to(device)
        self.continuations = torch.tensor(sorted(self.vocabulary.word_continuations), device=device)
        self.biases = torch.tensor(
            [[*BIASES[plan.level], plan.level == len(BIASES) - 1] for plan in plans], device=device
        )
        self.words = torch.tensor([plan.words or 0 for plan in plans], device=device)
        self.counts_words = any(plan.words for plan in plans)
        self.starts_word, self.ends_sentence = (
            torch.tensor(marks, device=device) for marks in (self.vocabulary.word_starts, self.vocabulary.stops)
        )

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """From the actions so far [N, T] and the next one's log-probabilities [N, V + E] to new ones."""
        size = self.vocabulary.size
        end = self.vocabulary.end_id
        row = torch.arange(len(self.words), device=scores.device).repeat_interleave(len(scores) // len(self.words))
        input_ids = torch.where(input_ids == PAD, input_ids[:, :1], input_ids)  # A forced step spells nothing more.
        scores = scores.masked_fill(_marked(self.banned[row], scores), IMPOSSIBLE)
        required = self.required[row]
        just_written = (required == input_ids[:, -1, None, None]).flatten(1).any(1, keepdim=True)
        scores[:, self.continuations] += IMPOSSIBLE * just_written  # "Acmes" would not be the name that was asked for.
        missing = (required[..., 0] != PAD) & ~(required.unsqueeze(-1) == input_ids[:, None, None]).flatten(2).any(2)
        wanted = _marked(required.masked_fill(~missing.unsqueeze(-1), PAD).flatten(1), scores)
        among, toward, insisting = self.biases[row].T.unsqueeze(-1)
        stopped = self.ends_sentence[input_ids[:, -1].clamp(max=size - 1)] & (input_ids[:, -1] < size)
        new_sentence = _NEW_SENTENCE * insisting * stopped.unsqueeze(1)
        scores[:, end] += new_sentence[:, 0]
        favored = _marked(self.favored[row], scores) & ~_marked(input_ids, scores)
        for marked, bias in ((favored, FOCUS), (wanted, (among, toward + new_sentence))):
            scores[:, size:] = _biased(scores[:, size:], marked[:, size:], *bias)
        if self.counts_words:
            self._keep_to_length(input_ids, scores, row, stopped)
        steps = pad(self.copy_steps[row], (size, scores.shape[1] - size - self.copy_steps.shape[1]), value=1)
        needed = steps.gather(1, required.clamp(min=0).flatten(1)).view_as(required).amax(2)
        owed = (needed * missing).sum(1, keepdim=True) * insisting
        scores[:, end] = scores[:, end].masked_fill(owed[:, 0] > 0, IMPOSSIBLE)
        # Any other action would leave too few steps. Two are kept for a full stop and the end token.
        too_long = (owed > 0) & (input_ids.shape[1] + owed + steps >= self.last_step)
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
    """From padded lists of actions [N, K] to a mask [N, V + E]."""
    width = scores.shape[1]
    mask = torch.zeros(len(scores), width + 1, dtype=torch.bool, device=scores.device)
    return mask.scatter_(1, actions.masked_fill(actions == PAD, width), True)[:, :width]


def _biased(copies: Tensor, marked: Tensor, among: float | Tensor, toward: float | Tensor) -> Tensor:
    """The copies' log-probabilities [N, E], with the same total but for `toward`."""
    copies = copies.clamp(min=IMPOSSIBLE)
    return copies.logsumexp(1, keepdim=True) + (copies + among * marked).log_softmax(1) + toward * marked
