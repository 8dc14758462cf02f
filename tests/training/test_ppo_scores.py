"""From rewards to scores: normalizing, credit, and groups that teach nothing."""

import pytest
import tiny
import torch
from transformers import TrainerState
from trl.trainer.utils import nanstd

from eros import ErosError, PPOConfig, Summary
from eros.training.ppo.scores import credit, summary_scores
from eros.training.rewards import Sample
from eros_rewards.plugin import load_rewards

REWARDS = load_rewards(["src_p=2", "rouge_l"])
NORMALIZED = {"num_generations": 3, "multi_objective_aggregation": "normalize_then_sum", "use_cpu": True}


def samples(values):
    names = [f"rewards/{reward.name}" for reward in REWARDS]
    return [Sample(0, Summary("", []), [], None, "", dict(zip(names, row, strict=True))) for row in values]


def test_normalized_scores_are_trls_and_ignore_a_rewards_scale():
    values = [[0.1, 3.0], [0.5, None], [0.2, 1.0], [1.0, None], [1.0, None], [1.0, 2.0]]
    scores, _ = summary_scores(samples(values), REWARDS, PPOConfig(**NORMALIZED))
    grouped = torch.tensor([[torch.nan if x is None else x for x in row] for row in values]).view(2, 3, 2)
    standard = (grouped - grouped.nanmean(1, keepdim=True)) / (nanstd(grouped, dim=1, keepdim=True) + 1e-4)
    assert scores.tolist() == pytest.approx((standard * torch.tensor([2, 1])).nansum(2).flatten().tolist(), abs=1e-5)
    louder, _ = summary_scores(samples([[1000 * a, b] for a, b in values]), REWARDS, PPOConfig(**NORMALIZED))
    assert louder.tolist() == pytest.approx(scores.tolist(), abs=0.01)


def test_credit_moves_a_part_from_the_last_action_to_its_own():
    rows = samples([[0, 0]] * 2)
    rows[0].credit["src_p"] = [(1, -0.25), (2, 0.0)]
    mask = torch.tensor([[True] * 4 + [False], [True] * 5])
    assert credit(rows, REWARDS, torch.tensor([[2.0, 1.0]] * 2), mask, 1).tolist() == [[0, -0.5, 0, 0.5, 0], [0] * 5]


@pytest.mark.parametrize(("other", "moved"), [(1.0, 1.0), (0.75, 0.5), (0.5, 0.0), (0.0, 0.0)])
def test_in_a_group_only_what_a_sample_is_behind_by_is_moved(other, moved):
    rows = samples([[0.5, 0], [other, 0]])
    rows[0].credit["src_p"] = [(0, -0.5)]
    found = credit(rows, REWARDS, torch.tensor([[2.0, 1.0]] * 2), torch.ones(2, 3, dtype=torch.bool), 2)
    assert found.tolist() == [[-moved, 0, moved], [0, 0, 0]]


def test_a_false_claim_is_assigned_to_its_word_at_fault(ppo):
    claims = {"name": "claims", "args": {"checker": lambda passages, claims: [0.25] * len(claims)}}
    trainer = ppo(rewards=[claims], temperature=0.01, kl_coef=0, lam=1, missing_eos_penalty=0, max_target_length=20)
    rollouts = trainer.sampler.sample(trainer.policy, trainer.train_dataset[:1], torch.Generator(), trainer.state)
    [sample] = rollouts.samples
    assert sample.summary == tiny.pairs()[0]["summary"]
    # The source lacks the second word, "shares". Those after it are left the whole of a true summary's reward.
    returns = trainer.with_advantages(rollouts).returns[0].tolist()
    assert returns == pytest.approx([0.25] * 2 + [1] * (len(returns) - 2), abs=1e-5)


def every_other_document(completions, id):
    return [len(text) * (int(row[1:]) % 2) for text, row in zip(completions, id, strict=True)]


def trained_on(trainer):
    seen, update = [], trainer._update
    trainer._update = lambda found, rng: seen.append([row.example.id for row in found.documents]) or update(found, rng)
    trainer.train()
    return seen


def test_flat_groups_are_replaced_and_not_trained_on(ppo):
    options = {"rewards": [every_other_document], "num_generations": 4, "missing_eos_penalty": 0, "temperature": 3}
    options["per_device_train_batch_size"] = 4
    assert {"r0", "r2"} < {row for step in trained_on(ppo("kept", **options)) for row in step}
    steps = trained_on(trainer := ppo(max_resample_times=20, **options))
    assert [len(step) for step in steps] == [4] * 3
    assert {row for step in steps for row in step} <= {"r1", "r3", "r5", "r7"}
    assert sum(logs.get("frac_reward_zero_std", 0) for logs in trainer.state.log_history[:2]) == 1


def test_a_reward_that_never_varies_is_named_once_and_the_run_goes_on(ppo, caplog):
    def flat(completions):
        return [0.5] * len(completions)

    options = {"num_generations": 4, "max_resample_times": 1, "missing_eos_penalty": 0}
    assert [len(step) for step in trained_on(ppo(rewards=[flat], **options))] == [8] * 3
    assert caplog.text.count("rewards/flat was 0.5 in every step") == 1


def test_a_length_limit_that_most_summaries_hit_is_warned_of(ppo, caplog):
    ppo("roomy", validation=tiny.pairs(), temperature=0.1, max_target_length=20).train()
    assert "hit the" not in caplog.text
    ppo(validation=tiny.pairs(), temperature=0.1, max_target_length=4).train()
    assert "100% of the rollouts hit the length limit" in caplog.text
    assert "8 of 8 summaries hit the limit" in caplog.text


def test_a_best_checkpoint_chosen_on_few_rows_is_warned_of_once(sft, caplog):
    sft(validation=tiny.pairs(), eval_steps=1, max_steps=4, metric_for_best_model="loss").train()
    assert caplog.text.count("chosen on 8 validation rows") == 1


@pytest.mark.parametrize("options", [{"max_resample_times": 1}, {"multi_objective_aggregation": "normalize_then_sum"}])
def test_options_that_compare_samples_need_a_group(options):
    with pytest.raises(ErosError, match="Set num_generations to 2 or more"):
        PPOConfig(num_generations=1, use_cpu=True, **options)


def test_a_built_in_guard_that_stays_at_zero_is_no_cause_for_a_warning(ppo, caplog):
    watch = ppo(rewards=["density", "fluency", "src_p"]).verdict
    logs = {"rewards/density": 0.0, "rewards/fluency": -1.0, "rewards/src_p": 0.0, "completions/entities": 1}
    caplog.clear()
    watch.on_log(None, TrainerState(log_history=[logs | {"step": 1}, logs | {"step": 8}]), None, logs=logs)
    assert [message.split()[3] for message in caplog.messages] == ["rewards/fluency", "rewards/src_p"]
