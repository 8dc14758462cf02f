"""Each head against values worked by hand. Two tokens, two entities and one padded slot."""

import math

import pytest
import torch
from torch import tensor

from eros.model.heads.copy import MixtureHead, mixture_head, paper_head

PRESENT = tensor([[True, True, False]])
GATE = tensor([[-math.log(3)]])  # p = 1/4


def test_the_papers_head():
    o_g, o_c = tensor([[1.0, 2.0]]).log() * 4 / 3, tensor([[3.0, 4.0, 9.0]]).log() * 4
    assert torch.allclose(paper_head(o_g, o_c, GATE, PRESENT, None).exp(), tensor([[0.1, 0.2, 0.3, 0.4, 0]]))
    # gr = 1/2 halves each copy logit: 3 and 4 become √3 and 2.
    weights = tensor([[1, 2, math.sqrt(3), 2, 0]])
    assert torch.allclose(paper_head(o_g, o_c, GATE, PRESENT, torch.zeros(1, 3)).exp(), weights / weights.sum())


def test_the_mixture_head():
    o_g, o_c = tensor([[1 / 3, 2 / 3]]).log(), tensor([[1.0, 4.0, 9.0]]).log()
    assert torch.allclose(mixture_head(o_g, o_c, GATE, PRESENT, False).exp(), tensor([[0.25, 0.5, 0.05, 0.2, 0]]))


def test_an_informed_gate_opens_as_far_as_the_model_wants_the_names():
    o_g, o_c = tensor([[1 / 3, 2 / 3]]).log(), tensor([[1.0, 2.0, 9.0]]).log()
    # The odds of copying are 1/3 · (1 + 2).
    assert torch.allclose(mixture_head(o_g, o_c, GATE, PRESENT, True).exp(), tensor([[1, 2, 1, 2, 0]]) / 6)
    assert mixture_head(o_g, o_c - 20, GATE, PRESENT, True)[0, 2:].exp().sum() < 1e-8


def test_a_new_head_is_slower_to_copy_a_name_that_is_written_and_can_learn_otherwise():
    head, hidden, keys = MixtureHead(8, relevance=False), torch.randn(1, 1, 8), torch.ones(1, 2, 8)
    o_c, _ = head(hidden, keys, written=tensor([[[True, False]]]))
    assert o_c.tolist() == [[[-2, 0]]]
    (o_c[0, 0, 0] - o_c[0, 0, 1]).backward()
    assert head.query[-1].bias.grad.abs().sum() > 0


@pytest.mark.parametrize("informed", [False, True])
def test_with_nothing_to_copy_the_mixture_is_the_models_own_distribution(informed):
    log_probs = mixture_head(tensor([[0.25, 0.75]]).log(), torch.zeros(1, 3), GATE, torch.zeros_like(PRESENT), informed)
    assert torch.allclose(log_probs.exp(), tensor([[0.25, 0.75, 0, 0, 0]]))
    assert (log_probs.exp() * log_probs).isfinite().all()
