"""Each head against values worked by hand. Two tokens, two entities and one padded slot."""

import math

import torch
from torch import tensor

from eros.model.heads.copy import mixture_head, paper_head

PRESENT = tensor([[True, True, False]])
GATE = tensor([[-math.log(3)]])  # p = 1/4


def test_the_papers_head():
    o_g, o_c = tensor([[1.0, 2.0]]).log() * 4 / 3, tensor([[3.0, 4.0, 9.0]]).log() * 4
    assert torch.allclose(paper_head(o_g, o_c, GATE, PRESENT, None).exp(), tensor([[0.1, 0.2, 0.3, 0.4, 0]]))
    # gr = 1/2 halves each copy logit: 3 and 4 become √3 and 2.
    weights = tensor([[1, 2, math.sqrt(3), 2, 0]])
    assert torch.allclose(paper_head(o_g, o_c, GATE, PRESENT, torch.zeros(1, 3)).exp(), weights / weights.sum())


def test_the_mixture_head():
    o_g, o_c = tensor([[1.0, 2.0]]).log(), tensor([[1.0, 4.0, 9.0]]).log()
    assert torch.allclose(mixture_head(o_g, o_c, GATE, PRESENT, None).exp(), tensor([[0.25, 0.5, 0.05, 0.2, 0]]))
    # gr = 0.8 and 0.2 make the two entities equally likely.
    relevance = tensor([[4.0, 0.25, 1.0]]).log()
    assert torch.allclose(
        mixture_head(o_g, o_c, GATE, PRESENT, relevance).exp(), tensor([[0.25, 0.5, 0.125, 0.125, 0]])
    )


def test_with_nothing_to_copy_the_mixture_is_the_models_own_distribution():
    log_probs = mixture_head(tensor([[1.0, 3.0]]).log(), torch.zeros(1, 3), GATE, torch.zeros_like(PRESENT), None)
    assert torch.allclose(log_probs.exp(), tensor([[0.25, 0.75, 0, 0, 0]]))
    assert (log_probs.exp() * log_probs).isfinite().all()
