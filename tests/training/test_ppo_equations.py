"""Each equation against values worked by hand."""

import pytest
import torch
from torch import tensor

from eros.generation.sampler import inverse_cdf
from eros.training.ppo.advantages import adapted_kl_coef, gae, grpo, kl_shaped_rewards, leave_one_out, rloo, whiten
from eros.training.ppo.losses import kl_loss, policy_loss, value_loss

MASK = tensor([[True, True, True], [True, False, False]])


def test_kl_is_charged_on_every_action_and_the_score_paid_on_the_last():
    rewards = kl_shaped_rewards(tensor([2.0, 5.0]), tensor([[1.0, -2.0, 3.0], [4.0, 9.0, 9.0]]), MASK, kl_coef=0.1)
    assert torch.allclose(rewards, tensor([[-0.1, 0.2, 1.7], [4.6, 0.0, 0.0]]))


def test_a_score_is_judged_against_the_other_summaries_of_its_document():
    scores = tensor([1.0, 2.0, 6.0, 10.0, 10.0, 10.0])
    assert leave_one_out(scores, 3).tolist() == [-3, -1.5, 4.5, 0, 0, 0]
    assert leave_one_out(scores, 1).tolist() == scores.tolist()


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


def test_rloo_and_grpo_by_hand():
    scores, kl = torch.tensor([1.0, 2.0, 6.0, 5.0, 5.0, 5.0]), torch.tensor([[1.0, 1.0]] + [[0.0, 0.0]] * 5)
    assert rloo(scores, kl, 3, kl_coef=0.5).tolist() == [-4, -1, 5, 0, 0, 0]
    assert grpo(scores, 3).tolist() == pytest.approx([-2 / 7**0.5, -1 / 7**0.5, 3 / 7**0.5, 0, 0, 0], abs=1e-4)
    assert kl_loss(torch.tensor([0.5, 0.25]).log(), torch.tensor([0.5, 0.5]).log()).tolist() == pytest.approx(
        [0, 0.30685], abs=1e-5
    )


def test_actions_are_drawn_by_their_probabilities_and_an_impossible_one_never():
    log_probs = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0]).log().clamp(min=-1e9).expand(1001, -1)
    draws = torch.linspace(0, 1 - 2**-24, 1001)
    counts = inverse_cdf(log_probs, draws).flatten().bincount(minlength=6)
    assert counts.tolist() == pytest.approx([0, 200, 0, 500, 300, 0], abs=1) and counts[[0, 2, 5]].sum() == 0
