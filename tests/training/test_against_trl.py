"""Our equations on the inputs that TRL 0.11.4's `PPOTrainer` was given. The file says what made it."""

import json
from pathlib import Path

import pytest
import torch

from eros import PPOConfig
from eros.data.batches import PAD
from eros.training.ppo.advantages import adapted_kl_coef, gae, kl_shaped_rewards, whiten
from eros.training.ppo.losses import loss_terms
from eros.training.ppo.trajectory import Trajectory

STORED = json.loads(Path(__file__).with_name("trl_numbers.json").read_text())
TRL = {name: torch.tensor(value) for name, value in STORED.items() if isinstance(value, list)}


def test_rewards_advantages_losses_and_kl_control_are_trls():
    args, mask = PPOConfig(use_cpu=True, **STORED["options"]), TRL["mask"].bool()
    kl = (TRL["log_probs"] - TRL["reference_log_probs"]) * mask
    rewards = kl_shaped_rewards(TRL["scores"], kl, mask, args.kl_coef)
    advantages, returns = gae(rewards, TRL["values"], mask, args.gamma, args.lam)
    advantages = whiten(advantages, mask)
    for name, ours in {"rewards": rewards, "advantages": advantages, "returns": returns}.items():
        assert (ours - TRL[name]).abs().max() < 1e-5, name

    actions = torch.where(mask, 0, PAD)
    old = Trajectory(actions, TRL["log_probs"], TRL["values"], TRL["reference_log_probs"], advantages, returns)
    found = loss_terms(TRL["new_log_probs"], TRL["new_values"], old, args)
    ours = {name.removesuffix("_avg"): term[mask].float().mean().item() for name, term in found.items()}
    ours["loss/total"] = ours["loss/policy"] + args.vf_coef * ours["loss/value"]
    ours["adapted_kl_coef"] = adapted_kl_coef(args.kl_coef, kl.sum(1).mean().item(), args.target_kl, 4, args.horizon)
    theirs = {name: value for name, value in STORED.items() if isinstance(value, float)}
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-5)
    assert len(theirs) == 7 and 0 < theirs["policy/clipfrac"] < 1 and 0 < theirs["val/clipfrac"] < 1
