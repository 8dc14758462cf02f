"""A checker's losses on the logits of "supported", and its calibration's fit. A summary's weakest claim decides."""

from collections.abc import Sequence
from dataclasses import astuple, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.nn.utils.rnn import pad_sequence

from eros_rewards.claims.calibration import Calibration, Signals

_PULL = 1.0
"""The precision of a normal prior around the start. Without it, a few easy rows would send the weights to infinity."""
_LEAST = Calibration(bias=-20, passage=0, contradiction=0, names=0, values=3, context=0, chat=0)
"""Labeled summaries have few wrong amounts, and a free fit would pass one that the model is nine tenths sure of."""


def label_loss(true: Tensor, false: Tensor) -> Tensor:
    """Cross-entropy for each of a true summary's claims, on average, and for the weakest of a false one's."""
    return softplus(-true).sum() / max(1, len(true)) + (softplus(false.min()) if len(false) else 0)


def pair_loss(true: Tensor, false: Tensor) -> Tensor:
    """Bradley-Terry: −log σ(the true summary's weakest claim − the false one's). 0 unless there are both."""
    return softplus(false.min() - true.min()) if len(true) and len(false) else true.new_zeros(())


def fit_calibration(
    summaries: Sequence[Sequence[Signals]], faithful: Sequence[bool], start: Calibration, **fixed: float
) -> Calibration:
    """Fit the weights under which a summary's weakest claim best predicts its label. Both labels weigh the same."""
    start = replace(start, **fixed)
    rows = [(claims, label) for claims, label in zip(summaries, faithful, strict=True) if claims]
    if not rows:
        return start
    features = [torch.tensor([claim.features() for claim in claims], dtype=torch.float64) for claims, _ in rows]
    padded = pad_sequence(features, batch_first=True)
    signs = torch.tensor([2.0 * label - 1 for _, label in rows])
    shares = len(rows) / 2 / (signs[:, None] == signs).sum(1)
    prior, least = (torch.tensor(astuple(weights), dtype=torch.float64) for weights in (start, _LEAST))
    free = torch.tensor([field.name not in fixed for field in fields(start)])
    # A weight is its least plus a square. A clamp would hold it at its least for good, once a step had taken it there.
    roots = ((prior - least).clamp(min=0) + 0.1).sqrt().requires_grad_()
    optimizer = torch.optim.LBFGS([roots], max_iter=500, tolerance_change=1e-12, line_search_fn="strong_wolfe")

    def weights() -> torch.Tensor:
        return torch.where(free, least + roots.square(), prior)

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        weakest = (padded @ weights()).masked_fill(padded[..., 0] == 0, torch.inf).amin(1)
        total = (shares * softplus(-signs * weakest)).sum() + _PULL * (weights() - prior).square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    return Calibration(*(round(weight, 3) for weight in weights().tolist()))
