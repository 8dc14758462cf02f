import math

import pytest
import tiny
import torch
from datasets import Dataset
from torch import tensor
from transformers import AutoModelForSeq2SeqLM

from eros import ErosError, SFTConfig, Summarizer
from eros.data.batches import PAD
from eros.model.loader import load_model
from eros.training.sft.losses import entity_penalty, relevance_loss, sft_loss

DOCUMENTS, SUMMARIES = ([row[column] for row in tiny.pairs()] for column in ("document", "summary"))


def test_the_entity_penalty_by_hand():
    log_probs = tensor([[0.5, 0.4, 0.9, 0.1], [0.3, 0.3, 0.3, 0.3]]).log()
    starts = tensor([[[0, 3], [2, PAD]], [[PAD, PAD], [PAD, PAD]]])
    ends = tensor([[[2, 4], [3, PAD]], [[PAD, PAD], [PAD, PAD]]])
    # The first entity is missed at both its places with (1 − 0.5·0.4)·(1 − 0.1) = 0.72, the second with 0.1.
    assert torch.allclose(entity_penalty(log_probs, starts, ends, "sum"), tensor([0.82, 0.0]))
    assert torch.allclose(entity_penalty(log_probs, starts, ends, "mean"), tensor([0.41, 0.0]))


def test_the_penalty_of_a_certain_model_is_the_papers_step_function():
    log_probs = tensor([[0.0, -200.0, 0.0]], requires_grad=True)
    penalty = entity_penalty(log_probs, tensor([[[0], [1], [2]]]), tensor([[[1], [2], [3]]]), "sum")
    penalty.backward()
    assert penalty.item() == 1
    assert log_probs.grad.isfinite().all()


def test_the_relevance_loss_and_the_mix_by_hand():
    bce = relevance_loss(tensor([[0.0, math.log(3), 50.0]]), tensor([[1, 0, PAD]]))
    assert bce.item() == pytest.approx(math.log(2) + math.log(4))
    assert sft_loss(tensor(2.0), tensor(1.0), None, 0.75, 0.0).item() == 1.75
    assert sft_loss(tensor(2.0), tensor(1.0), tensor(3.0), 0.75, 0.4).item() == pytest.approx(0.6 * 1.75 + 0.4 * 3)


@pytest.mark.parametrize("copy_head", ["mixture", "paper", "none"])
def test_tp_alone_raises_the_probability_of_a_missing_entity(sft, copy_head):
    rows = [{"document": "this policy says that Acme collects your email.", "summary": "Acme shares email."}]
    trainer = sft(rows=rows, copy_head=copy_head, ce_weight=0.0, unlikelihood_weight=0, max_steps=40)
    model = trainer.model
    sources, targets = tiny.batches(model, rows, copies=not model.spells_copies)

    def probability():
        log_probs = model.eval()(sources, targets.actions, marginal=model.spells_copies).log_probs
        return log_probs[0, targets.place_starts.item() : targets.place_ends.item()].sum().exp()

    assert probability() < 0.2
    trainer.train()
    assert probability() > 0.9


@pytest.mark.parametrize(("tp_reduction", "divisor"), [("token", None), ("mean", 2 * 2), ("sum", 2)])
def test_tp_is_divided_by_the_tokens_as_ce_is_or_as_the_paper_has_it(sft, tp_reduction, divisor):
    trainer = sft(rows=tiny.pairs()[3:5], tp_reduction=tp_reduction, max_steps=1)
    rows = [trainer.train_dataset[at] for at in range(2)]
    if tp_reduction == "token":
        divisor = sum(len(row.target.actions) for row in rows)
    trainer.train()
    # A random model misses each of the four names.
    assert trainer.state.log_history[0]["loss/tp"] == pytest.approx(4 / divisor, rel=0.01)


@pytest.mark.parametrize(("supported_only", "penalized"), [(True, False), (False, True)])
def test_an_entity_that_the_source_lacks_is_penalized_only_on_request(sft, supported_only, penalized):
    rows = [{"document": "this policy says that Acme collects your email.", "summary": "Cobalt shares email."}]
    trainer = sft(rows=rows, tp_supported_only=supported_only, repair_references=False, max_steps=1)
    trainer.train()
    assert (trainer.state.log_history[0]["loss/tp"] > 0) == penalized


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bart", {"copy_head": "mixture", "relevance_weight": 0.3}),
        ("bart", {"copy_head": "paper", "relevance_weight": 0.3}),
        ("bart", {"copy_head": "none"}),
        ("t5", {}),
        pytest.param("pegasus", {}, marks=pytest.mark.slow),
    ],
    ids=["mixture", "paper", "none", "t5", "pegasus"],
)
def test_overfits_eight_pairs_and_writes_them_after_a_reload(sft, models, tmp_path, family, options):
    sft(model=models[family], max_steps=250, logging_steps=100, **options).train()
    summarizer = Summarizer.from_pretrained(tmp_path / "sft")
    assert summarizer(DOCUMENTS, num_beams=1) == SUMMARIES
    assert summarizer(DOCUMENTS, num_beams=4) == SUMMARIES


def test_logs_the_terms_of_the_loss(sft, tmp_path):
    sft(ce_weight=0.7, unlikelihood_weight=2, relevance_weight=0.2, logging_steps=2, max_steps=5).train()
    rows = tiny.read_steps(tmp_path / "sft/metrics.jsonl")
    assert [row["step"] for row in rows] == [1, 2, 4, 5]
    for row in rows:
        penalty = row["loss/tp"] + 2 * row["loss/unlikelihood"]
        expected = 0.8 * (0.7 * row["loss/ce"] + 0.3 * penalty) + 0.2 * row["loss/relevance"]
        assert row["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_resumed_run_keeps_the_loss_that_it_began_with_unless_told_otherwise(sft, tmp_path):
    rows = [row | {"summary": row["summary"] + " Zorblax"} for row in tiny.pairs()]
    began = {"ce_weight": 0.9, "tp_reduction": "sum", "repair_references": not SFTConfig().repair_references}
    sft("whole", rows=rows, max_steps=4, save_steps=2, **began).train()
    sft("same", rows=rows, max_steps=4).train(resume_from_checkpoint=tmp_path / "whole/checkpoint-2")
    sft("told", rows=rows, max_steps=4, ce_weight=0.5).train(resume_from_checkpoint=tmp_path / "whole/checkpoint-2")
    assert tiny.same_weights(tmp_path / "whole", tmp_path / "same")
    assert not tiny.same_weights(tmp_path / "whole", tmp_path / "told", 1e-4)


def test_accumulation_changes_no_weight(sft, bart, tmp_path):
    rows = [row | {"summary": row["summary"] + " every day" * at} for at, row in enumerate(tiny.pairs())]
    options = {"rows": rows, "relevance_weight": 0.3, "optim": "sgd", "learning_rate": 0.1}
    sft("whole", **options).train()
    sft("parts", per_device_train_batch_size=2, gradient_accumulation_steps=4, **options).train()
    sft("still", **options | {"learning_rate": 0.0}).train()
    assert tiny.same_weights(tmp_path / "whole", tmp_path / "parts", 1e-5)
    assert not tiny.same_weights(tmp_path / "whole", tmp_path / "still", 1e-3)


def test_long_rows_are_cut_counted_and_reported(sft, caplog):
    rows = [{"document": "Acme collects " * 2500, "summary": "Acme shares " * 750}, *tiny.pairs(3)]
    sft(rows=rows, max_steps=1).train()
    assert "1 of 4 documents are cut at max_source_length 256" in caplog.text
    assert "1 of 4 references are cut at max_target_length 256" in caplog.text
    with pytest.raises(ErosError, match="max_target_length is 257, above the model's limit"):
        sft("other", max_target_length=257)


def test_long_targets_come_out_whole_in_validation_in_ppo_and_after_a_reload(sft, ppo, tmp_path):
    summary = " ".join("abcdefghijklmnopqrstuvwxyz0123456789")
    rows = [{"document": "this policy says that.", "summary": summary}]
    trainer = sft(rows=rows, validation=rows, max_target_length=100, max_steps=200, eval_steps=200, copy_head="none")
    assert len(trainer.model.vocabulary.tokenize(summary)[0]) >= 60
    trainer.train()
    assert tiny.read_jsonl(tmp_path / "sft/samples.jsonl")[-1]["prediction"] == summary
    assert Summarizer.from_pretrained(tmp_path / "sft")(rows[0]["document"]) == summary
    ppo(model=tmp_path / "sft", rows=rows, max_target_length=None, temperature=0.1, max_steps=1).train()
    assert tiny.read_jsonl(tmp_path / "ppo/samples.jsonl")[0]["prediction"] == summary


def test_a_frozen_encoder_stays_as_it_was(sft, bart):
    trainer = sft(freeze_encoder=True)
    trainer.train()
    before, after = load_model(bart).backbone.pretrained.state_dict(), trainer.model.backbone.pretrained.state_dict()
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved
    assert all(name.startswith("model.decoder.") and "embed_tokens" not in name for name in moved)


@pytest.mark.parametrize(
    "options", [{"bf16": True}, {"fp16": True}, {"activation_checkpointing": True, "use_peft": True}]
)
def test_learns_in_half_precision_and_with_activation_checkpointing(sft, options):
    trainer = sft(max_steps=20, validation=tiny.pairs(2), eval_steps=20, **options)
    trainer.train()
    losses = [logs["loss"] for logs in trainer.state.log_history if "loss" in logs]
    assert losses[-1] < 0.8 * losses[0]


def test_takes_a_loaded_model_and_a_dataset_and_hands_on_to_ppo(sft, ppo, bart):
    rows = Dataset.from_list(tiny.pairs())
    first = sft(model=AutoModelForSeq2SeqLM.from_pretrained(bart), rows=rows, freeze_encoder=True)
    first.train()
    assert first.evaluate(rows.select([0, 1]))["eval_rows"] == 2
    second = ppo(model=first.model, rows=rows)
    assert second.train().global_step == 3
    assert all(weights.requires_grad for weights in second.model.parameters())


def test_a_loss_that_is_not_finite_stops_the_run(sft):
    with pytest.raises(ErosError, match=r"the loss\S* is nan by step \d+. Lower learning_rate"):
        sft(learning_rate=1e30, max_steps=10).train()
