"""Turns copies into their tokens, and sums a text's probability over all the action sequences that write it.

B is the rows, T tokens, E copy candidates, L the tokens of a name. `spellings` [B, E, 2, L] has each candidate after a
space, and then attached to what comes before it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from eros.data.batches import PAD
from eros.data.vocabulary import Vocabulary
from eros.model.heads.copy import IMPOSSIBLE

Spellings = Sequence[Sequence[Sequence[int]]]
"""One document's spellings are lists without padding."""


def unpadded(spellings: Tensor) -> list[Spellings]:
    return [[[[t for t in form if t != PAD] for form in name] for name in row] for row in spellings.tolist()]


def spelled_out(
    vocabulary: Vocabulary, opening: Sequence[int], actions: Sequence[int], spellings: Spellings
) -> tuple[list[int], list[int]]:
    """Return `opening` followed by the tokens that `actions` write, and the position at which each action starts."""
    tokens = list(opening)
    starts = []
    for action in actions:
        starts.append(len(tokens))
        if action < vocabulary.size:
            tokens.append(action)
        else:
            tokens += spellings[action - vocabulary.size][vocabulary.attaches(tokens)]
    return tokens, starts


def attached_after(tokens: Tensor, spacing: Tensor) -> Tensor:
    """Return whether a copy after each of `tokens` [B, T] takes no space, by the table `Vocabulary.spacing`."""
    before = torch.cat([tokens[:, :1], tokens[:, :-1]], dim=1)
    return torch.where(spacing[before, 0], spacing[tokens, 1], spacing[tokens, 2])


def written_from(tokens: Tensor, spellings: Tensor, vocabulary_size: int) -> Tensor:
    """Return the first position [B, E] by which all of a name's tokens have occurred in `tokens` [B, T], or else T."""
    count = tokens.shape[1]
    positions = torch.arange(count, device=tokens.device).expand_as(tokens)
    first_seen = tokens.new_full((len(tokens), vocabulary_size), count).scatter_reduce(1, tokens, positions, "amin")
    seen = first_seen.gather(1, spellings.clamp(min=0).flatten(1)).view_as(spellings)
    return seen.masked_fill(spellings == PAD, 0).amax(-1).amin(-1)


def marginal_log_probs(spelled: Tensor, copied: Tensor, tokens: Tensor, spellings: Tensor, attached: Tensor) -> Tensor:
    """Return log p(token t | earlier tokens) [B, T], summed over the sequences of tokens and copies that write them.

    `spelled` [B, T] and `copied` [B, T, E] are the log-probabilities of the actions at each position: of its own token,
    and of each copy. `attached` [B, T] says which spelling a copy has there. The forward algorithm gives

        a[t] = a[t − 1]·p(token t) + Σ a[s]·p(copy e at s), over the entities e that span s to t

    (Panthaplackel, Allamanis and Brockschmidt, 2021). A prefix's probability also has the copies that go on beyond it.
    """
    longest = spellings.shape[-1]
    matched, length = _agreement(tokens, spellings, attached)
    by_length = copied.new_zeros(*tokens.shape, longest + 1)
    complete = by_length.scatter_add(2, matched * (matched == length), copied.exp())
    begun = by_length.scatter_add(2, matched, copied.exp()).flip(-1).cumsum(-1).flip(-1)
    to_boundary, to_prefix = (_arriving(spelled, part[..., 1:]) for part in (complete, begun))

    recent = pad(spelled.new_zeros(len(tokens), 1), (0, longest - 1), value=IMPOSSIBLE)  # log a[t − 1], a[t − 2], …
    earlier = []
    for edges in to_boundary.unbind(1):
        earlier.append(recent)
        recent = torch.cat([(recent + edges).logsumexp(1, keepdim=True), recent[:, :-1]], dim=1)
    prefixes = (torch.stack(earlier, dim=1) + to_prefix).logsumexp(2)
    return pad(prefixes, (1, 0)).diff(dim=1) * (tokens != PAD)


def _agreement(tokens: Tensor, spellings: Tensor, attached: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for a copy of each name at each position [B, T, E], how many of its tokens match, and its length."""

    def in_place(forms: Tensor) -> Tensor:
        return torch.where(attached[..., None], forms[:, None, :, 1], forms[:, None, :, 0])

    length = in_place((spellings != PAD).sum(-1))
    ahead = pad(tokens, (0, spellings.shape[-1]), value=PAD)
    matched = torch.zeros_like(length)
    for at, forms in enumerate(spellings.unbind(-1)):
        matched += (matched == at) & (in_place(forms) == ahead[:, at : at + tokens.shape[1], None])
    return matched.minimum(length), length


def _arriving(spelled: Tensor, copies: Tensor) -> Tensor:
    """Return [B, T, L], which has at [t, k] the log-probability of the actions at t − k that write up to token t.

    `copies` [B, T, L] has at [s, k] the probability of the copies at s that write k + 1 tokens.
    """
    count, longest = copies.shape[1:]
    starts = torch.arange(count, device=copies.device)[:, None] - torch.arange(longest, device=copies.device)
    moved = copies.gather(1, starts.clamp(min=0).expand_as(copies)) * (starts >= 0)
    tiny = torch.finfo(moved.dtype).tiny
    edges = torch.where(moved > tiny, moved.clamp(min=tiny).log(), IMPOSSIBLE)
    return torch.cat([edges[..., :1].logaddexp(spelled[..., None]), edges[..., 1:]], dim=-1)
