import math
import random

import pytest
import tiny
import torch
from transformers import TrainerState

from eros import ErosError, Summarizer
from eros.data.batches import PAD, SourceBatch
from eros.generation.sampler import sample_rollouts
from eros.model.loader import load_model
from eros.training.ppo.scores import credit
from eros.training.ppo.trainer import shuffled_rows


def metrics(trainer):
    trainer.train()
    return tiny.read_steps(f"{trainer.args.output_dir}/metrics.jsonl")


def average(rows, name):
    return sum(row[name] for row in rows) / len(rows)


def length(completions, **kwargs):
    return [len(text) / 50 for text in completions]


@pytest.mark.parametrize("estimator", ["gae", "rloo", "grpo"])
def test_learns_a_known_reward(ppo, bart, estimator):
    def says_email(completions, **kwargs):
        return [float("email" in text) for text in completions]

    options = {"max_target_length": 6, "missing_eos_penalty": 0, "kl_coef": 0.001, "temperature": 1.0}
    options |= {"advantage_estimator": estimator, "per_device_train_batch_size": 64 if estimator == "gae" else 16}
    rows = metrics(ppo(model=bart, rewards=says_email, max_steps=40, learning_rate=5e-3, **options))
    assert (rows[-1]["loss/value_avg"] > 0, "loss/kl_avg" in rows[-1]) == (estimator == "gae", estimator == "grpo")
    assert average(rows[:3], "rewards/says_email") < 0.15
    assert average(rows[-3:], "rewards/says_email") > 0.8


def test_learns_under_groups_and_token_credit_to_drop_an_invented_name(ppo, sft, tmp_path, monkeypatch):
    """That is the shipped path: GAE over groups of four, with a reward that penalizes the tokens at fault."""
    inventing = [row | {"summary": f"{row['summary'].partition(' with ')[0]} with Zeta."} for row in tiny.pairs()]
    sft(rows=tiny.pairs() + inventing, repair_references=False, ce_weight=1, max_steps=150).train()
    moved = []
    monkeypatch.setattr("eros.training.ppo.trainer.credit", lambda *given: moved.append(credit(*given)) or moved[-1])
    options = {"num_generations": 4, "temperature": 1.0, "max_target_length": 20, "max_steps": 12}
    logs = metrics(ppo(model=tmp_path / "sft", rewards="src_p", **options))
    assert (moved[0] < 0).any(dim=1).sum() >= 8 and moved[0].sum(dim=1).abs().max() < 1e-6
    assert logs[0]["rewards/src_p"] < 0.85 < 0.95 < average(logs[-2:], "rewards/src_p")
    assert average(logs[-2:], "completions/entities") > 1.9  # It names the right partner, and has not just gone quiet.


def test_learns_to_copy_names_that_it_has_never_seen(ppo, sft, tmp_path):
    rng = random.Random(0)
    names = [tiny.invented_name(rng) for _ in range(72)]
    rows = [{"document": f"this policy says that {name} collects your email.", "name": name} for name in names]

    def names_it(completions, name, **kwargs):
        return [float(wanted in text) for wanted, text in zip(name, completions, strict=True)]

    # Each document is seen with its name once, and without it three times.
    seldom = [row | {"summary": text} for row in rows[:64] for text in (row["name"], *["your email"] * 3)]
    sft(rows=seldom, ce_weight=1, max_steps=60).train()
    options = {"max_target_length": 12, "missing_eos_penalty": 0, "kl_coef": 0.001, "temperature": 1.0}
    logs = metrics(
        ppo(
            model=tmp_path / "sft",
            rewards=names_it,
            rows=rows[:64],
            max_steps=15,
            per_device_train_batch_size=32,
            learning_rate=5e-3,
            **options,
        )
    )
    assert logs[0]["rewards/names_it"] < 0.45
    assert logs[-1]["rewards/names_it"] > 0.9
    summaries = Summarizer.from_pretrained(tmp_path / "ppo")([row["document"] for row in rows[64:]])
    assert all(name in summary for name, summary in zip(names[64:], summaries, strict=True))


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(
    "options",
    [{}, {"use_peft": True, "lora_dropout": 0.3}, {"freeze_encoder": True, "activation_checkpointing": True}],
    ids=["full", "lora", "frozen"],
)
def test_ratio_is_1_and_kl_is_0_despite_dropout_and_generation_settings(ppo, sft, tmp_path, family, options):
    forced = {"num_beams": 4, "min_length": 8, "no_repeat_ngram_size": 2, "forced_eos_token_id": 2}
    start = tiny.save_model(tmp_path / "start", family, dropout=0.3, generation=forced)
    sft(model=start, relevance_weight=0.3).train()
    rows = metrics(ppo(model=tmp_path / "sft", rewards=length, temperature=0.7, num_ppo_epochs=1, **options))
    assert rows[0]["objective/kl"] == pytest.approx(0, abs=1e-4)
    assert abs(rows[-1]["objective/kl"]) > 1e-3
    for row in rows:
        assert row["val/ratio_first"] == pytest.approx(1, abs=1e-4)
        assert row["policy/clipfrac_avg"] == 0
    saved = load_model(tmp_path / "ppo").backbone.config
    assert (saved.dropout_rate if family == "t5" else saved.dropout) == 0.3


def test_rollouts_hold_the_log_probs_and_values_of_teacher_forcing(ppo):
    trainer = ppo(temperature=2.0, max_target_length=30)
    policy = trainer.policy
    torch.nn.init.normal_(policy.value_head.weight)
    sources = SourceBatch.of([row.source for row in tiny.prepared(trainer.model, tiny.pairs(24))])
    actions, *sampled = sample_rollouts(
        trainer.model, sources, torch.arange(24), torch.rand(24, 29), 2.0, policy.value_head
    )
    (log_probs, values), mask = policy(sources, actions), actions != PAD
    assert len(set(mask.sum(1).tolist())) > 3, "rows must finish at different times"
    assert torch.allclose(sampled[0], log_probs, atol=1e-4)
    assert torch.allclose(sampled[1], values * mask, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"per_device_train_batch_size": 1},
        {"per_device_train_batch_size": 1, "max_target_length": 2},
        {"per_device_train_batch_size": 9, "num_mini_batches": 8, "gradient_accumulation_steps": 3},
        {"rewards": lambda completions, **kwargs: [1.0] * len(completions), "missing_eos_penalty": 0},
        {"rewards": lambda completions, **kwargs: [None] * len(completions)},
        {"rows": [{"document": "no names here", "summary": "none"}]},
        {"bf16": True},
        {"fp16": True},
        {"advantage_estimator": "grpo", "rewards": lambda completions, **kwargs: [1.0] * len(completions)},
    ],
    ids=["batch of 1", "one action", "9 in 8", "constant reward", "no reward", "no entities", "bf16", "fp16", "grpo"],
)
def test_everything_stays_finite(ppo, options):
    trainer = ppo(**options)
    rows = metrics(trainer)
    assert [row["step"] for row in rows] == [1, 2, 3]
    assert all(math.isfinite(value) for logs in trainer.state.log_history for value in logs.values())
    assert all(weights.isfinite().all() for weights in trainer.policy.parameters())


def test_a_policy_that_stops_at_once_has_its_empty_summaries_scored_and_counted(ppo, bart):
    model = load_model(bart)
    model.backbone.pretrained.final_logits_bias[0, model.vocabulary.end_id] = 100
    rows = metrics(ppo(model=model, validation=tiny.pairs(7), max_steps=1))
    assert (rows[0]["completions/empty"], rows[0]["objective/scores"], rows[0]["eval_empty_summaries"]) == (1, 0, 7)


def test_accumulation_changes_no_weight(ppo, trained, tmp_path):
    # Plain SGD, because Adam would blow the rounding in a gradient of 0 up to a full step.
    options = {"rewards": length, "temperature": 2.0, "optim": "sgd", "learning_rate": 0.05, "num_ppo_epochs": 1}
    ppo("whole", **options).train()
    ppo("parts", gradient_accumulation_steps=4, **options).train()
    assert tiny.same_weights(tmp_path / "whole", tmp_path / "parts", 1e-5)
    assert not tiny.same_weights(tmp_path / "whole", trained, 1e-3)


def test_with_several_generations_a_documents_own_level_of_reward_changes_nothing(ppo, trained, tmp_path):
    groups = []

    def lifted(completions, id, **kwargs):
        groups.append(id)
        return [value + int(name[1:]) for value, name in zip(length(completions), id, strict=True)]

    options = {"num_generations": 3, "per_device_train_batch_size": 2, "optim": "sgd", "learning_rate": 0.05}
    assert metrics(ppo("plain", rewards=length, **options))[-1]["epoch"] == 6 / 8
    ppo("lifted", rewards=lifted, **options).train()
    assert [ids == [ids[0]] * 3 + [ids[-1]] * 3 for ids in groups[1:]] == [True] * 3  # The first call is the trial.
    assert tiny.same_weights(tmp_path / "plain", tmp_path / "lifted", 1e-4)
    assert not tiny.same_weights(tmp_path / "plain", trained, 1e-3)


def test_logs_each_reward_and_their_weighted_sum(ppo):
    row = metrics(ppo(rewards=["rouge_l=2", "src_p=0.5", {"name": length, "weight": -1}], temperature=1.5))[0]
    assert row["objective/scores"] == pytest.approx(
        2 * row["rewards/rouge_l"] + 0.5 * row["rewards/src_p"] - row["rewards/length"]
    )


def test_a_cut_off_summary_loses_the_missing_eos_penalty(ppo):
    row = metrics(ppo(rewards=length, max_target_length=3, missing_eos_penalty=0.7))[0]
    assert row["completions/clipped_ratio"] == 1
    assert row["objective/rlhf_reward"] == pytest.approx(row["objective/scores"] - 0.7, abs=1e-4)


def test_runs_without_references_unless_a_reward_needs_them(ppo):
    rows = [{"document": row["document"]} for row in tiny.pairs()]
    logs = metrics(
        ppo(rewards=["src_p", {"name": "conciseness", "args": {"target_words": 5}}], rows=rows, validation=rows)
    )
    assert logs[-1]["eval_src_p"] == 100
    assert "eval_rougeL" not in logs[-1]
    with pytest.raises(ErosError, match=r"no summary column.*needed by rouge_l, conciseness, entity"):
        ppo("other", rows=rows)


def test_plugins_get_what_trl_passes_and_the_entities(ppo, tmp_path):
    calls = []

    async def spy(prompts, completions, log_metric, log_extra, **kwargs):
        calls.append(
            {"prompts": prompts, "completions": completions, "step": kwargs["trainer_state"].global_step, **kwargs}
        )
        log_metric("mine", 0.25)
        log_extra("note", ["seen"] * len(prompts))
        return [0.0] * len(prompts)

    row = tiny.pairs()[1] | {"country": "NO"}
    trainer = ppo(
        rewards=spy, rows=[row], max_steps=2, per_device_train_batch_size=1, temperature=0.1, max_source_length=200
    )
    assert metrics(trainer)[0]["mine"] == 0.25
    call = calls[-1]
    assert (call["prompts"], call["references"], call["completions"]) == (
        [row["document"]],
        [row["summary"]],
        [row["summary"]],
    )
    assert (call["id"], call["country"], call["step"]) == (["r1"], ["NO"], 1)
    assert (
        trainer.model.vocabulary.tokenizer.decode(call["completion_ids"][0], skip_special_tokens=True) == row["summary"]
    )
    for kind in ("source", "reference", "completion"):
        assert [entity.text for entity in call[f"{kind}_entities"][0]] == ["Borealis Labs", "Everly Group"]
    assert tiny.read_jsonl(tmp_path / "ppo/samples.jsonl")[0]["note"] == "seen"


def test_a_broken_plugin_fails_before_anything_is_written(ppo, tmp_path):
    def broken(completions, **kwargs):
        return [0.0, float("nan")]

    with pytest.raises(ErosError, match=r"reward broken returned nan for train_dataset, row 2 \(id r1\)"):
        ppo(rewards=broken)
    assert not list(tmp_path.glob("ppo/*"))


@pytest.mark.parametrize("freeze_encoder", [False, True])
def test_with_lora_the_reference_is_the_sft_model_and_shares_its_weights(ppo, sft, tmp_path, freeze_encoder):
    sft(use_peft=True).train()
    options = {"model": tmp_path / "sft", "rewards": length, "use_peft": True, "freeze_encoder": freeze_encoder}
    ppo(**options).train()
    trainer = ppo(max_steps=5, resume_from_checkpoint="last", temperature=1.0, **options)
    trainer.train()
    reference, expected = trainer.sampler.reference, tiny.log_probs(load_model(tmp_path / "sft"), tiny.pairs())
    sources, targets = tiny.batches(trainer.model, tiny.pairs())
    assert torch.allclose(reference.log_probs(trainer.model, sources, targets.actions), expected, atol=1e-4)
    assert not torch.allclose(tiny.log_probs(trainer.model, tiny.pairs()), expected, atol=1e-2)
    assert all(name.startswith("head.") for name in reference.weights)


@pytest.mark.parametrize("use_peft", [False, True])
def test_a_frozen_encoder_runs_once_a_document(ppo, monkeypatch, trained, use_peft):
    encoder, calls = type(load_model(trained).backbone.pretrained.get_encoder()), []
    forward = encoder.forward
    monkeypatch.setattr(encoder, "forward", lambda self, **inputs: calls.append(1) or forward(self, **inputs))
    ppo(freeze_encoder=True, use_peft=use_peft, validation=tiny.pairs(10), num_ppo_epochs=3).train()
    assert len(calls) == 8 + 10


def test_the_data_order_visits_every_row_once_an_epoch():
    stream = [row for position in range(0, 21, 3) for row in shuffled_rows(position, 3, 7, seed=1)]
    epochs = [stream[start : start + 7] for start in (0, 7, 14)]
    assert all(sorted(epoch) == list(range(7)) for epoch in epochs)
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(
    ("kl", "entities", "warning"),
    [(12, 2.5, None), (30, 2.5, "KL is running away"), (2, 0.5, "entities are vanishing")],
)
def test_warns_once_when_kl_runs_away_or_entities_vanish(ppo, caplog, kl, entities, warning):
    history, watch = [], ppo(per_device_train_batch_size=1).verdict
    caplog.clear()
    for step, (now_kl, now_entities) in enumerate([(0, 3)] * 3 + [(kl, entities)] * 6, start=1):
        history.append(
            {"step": step, "objective/kl": now_kl, "completions/entities": now_entities, "completions/mean_length": 20}
        )
        watch.on_log(None, TrainerState(global_step=step, log_history=history), None, logs=history[-1])
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


def test_a_run_whose_kl_runs_away_says_so(ppo, caplog):
    ppo(rewards=length, learning_rate=0.1, max_steps=5, kl_coef=0).train()
    assert "KL is running away" in caplog.text


def test_a_resumed_run_keeps_the_group_size_that_it_began_with_unless_given_another(ppo):
    ppo(max_steps=1, num_generations=1).train()
    for steps, given, used in ((2, None, 1), (3, 2, 2)):
        (trainer := ppo(max_steps=steps, num_generations=given)).train(resume_from_checkpoint=True)
        assert trainer.sampler.args.num_generations == used
    assert ppo("new", num_generations=None).args.num_generations == 4


@pytest.mark.parametrize(("steps", "kept"), [(2, 0), (3, 8)])
def test_a_frozen_encoders_states_are_kept_only_if_their_documents_come_again(ppo, steps, kept):
    trainer = ppo(freeze_encoder=True, per_device_train_batch_size=4, max_steps=steps)
    trainer.train()
    cache = trainer.model.backbone.state_cache
    assert len(cache.states) == kept
    assert cache.room + sum(states.nbytes for states in cache.states.values()) == trainer.args.encoder_cache_gb * 2**30
