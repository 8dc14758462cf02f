"""Each equation against values worked by hand."""

import pytest
import torch
from torch import tensor

from eros.training.ppo.advantages import adapted_kl_coef, against_siblings, gae, kl_shaped_rewards, whiten
from eros.training.ppo.losses import policy_loss, value_loss

MASK = tensor([[True, True, True], [True, False, False]])


def test_kl_is_charged_on_every_action_and_the_score_paid_on_the_last():
    rewards = kl_shaped_rewards(tensor([2.0, 5.0]), tensor([[1.0, -2.0, 3.0], [4.0, 9.0, 9.0]]), MASK, kl_coef=0.1)
    assert torch.allclose(rewards, tensor([[-0.1, 0.2, 1.7], [4.6, 0.0, 0.0]]))


def test_a_score_is_judged_against_the_other_summaries_of_its_document():
    scores = tensor([1.0, 2.0, 6.0, 10.0, 10.0, 10.0])
    assert against_siblings(scores, 3).tolist() == [-3, -1.5, 4.5, 0, 0, 0]
    assert against_siblings(scores, 1).tolist() == scores.tolist()


def test_gae():
    rewards, values = tensor([[0.0, 1.0, 2.0], [3.0, 9.0, 9.0]]), tensor([[1.0, 2.0, 1.0], [1.0, 9.0, 9.0]])
    advantages, returns = gae(rewards, values, MASK, gamma=0.9, lam=0.5)
    # δ = 0 + 1.8 − 1, 1 + 0.9 − 2, 2 − 1. So A = 0.8 + 0.45·0.35, −0.1 + 0.45·1, 1.
    assert torch.allclose(advantages, tensor([[0.9575, 0.35, 1.0], [2.0, 0.0, 0.0]]))
    assert torch.allclose(returns, tensor([[1.9575, 2.35, 2.0], [3.0, 0.0, 0.0]]))


def test_whitening_ignores_padding():
    # The actions are 1, 1, 1 and 5: mean 2, sample variance 4.
    white = whiten(tensor([[1.0, 1.0, 1.0], [5.0, 99.0, 99.0]]), MASK)
    assert torch.allclose(white, tensor([[-0.5, -0.5, -0.5], [1.5, 0.0, 0.0]]))
    assert whiten(tensor([[3.0]]), tensor([[True]])).item() == 0


def test_the_policy_loss_clips_gains_and_never_losses():
    losses, clipped = policy_loss(tensor([1.5, 1.5, 0.5, 0.5, 1.1]), tensor([2.0, -2.0, 2.0, -2.0, 1.0]), cliprange=0.2)
    assert torch.allclose(losses, tensor([-2.4, 3.0, -1.0, 1.6, -1.1]))
    assert clipped.tolist() == [True, False, False, True, False]


def test_the_value_loss_takes_the_worse_of_clipped_and_free():
    losses, clipped = value_loss(tensor([1.0, 1.0]), tensor([0.0, 0.0]), tensor([1.0, -1.0]), cliprange=0.2)
    assert torch.allclose(losses, tensor([0.32, 2.0]))
    assert clipped.tolist() == [True, False]


@pytest.mark.parametrize(("kl", "expected"), [(60, 0.204), (6.6, 0.202), (6, 0.2), (0, 0.196)])
def test_the_kl_coefficient_moves_toward_its_target(kl, expected):
    assert adapted_kl_coef(0.2, kl, target=6, rollouts=100, horizon=1000) == pytest.approx(expected)
