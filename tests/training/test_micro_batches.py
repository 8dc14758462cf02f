from unittest.mock import patch

import pytest
import tiny
import torch

from eros import (
    CheckerConfig,
    CheckerTrainer,
    DPOConfig,
    DPOTrainer,
    ErosError,
    PPOConfig,
    PPOTrainer,
    SFTConfig,
    SFTTrainer,
)
from eros.data.batches import padded

ROWS = [row | {"document": row["document"] + " every day." * at} for at, row in enumerate(tiny.pairs())]
PAIRS = [row | {"chosen": row["summary"], "rejected": row["summary"][:-3] + " Gannet"} for row in ROWS]


def length(completions, **kwargs):
    return [len(text) / 50 for text in completions]


@pytest.fixture
def build(bart, trained, chat, trained_chat, extractor, tmp_path):
    def build(stage, name, **options):
        options |= {"output_dir": tmp_path / name, "extractor": extractor, "max_steps": 2, "use_cpu": True}
        options |= {"optim": "sgd", "learning_rate": 0.05, "logging_steps": 1, "per_device_train_batch_size": 4}
        is_chat = stage.startswith("chat")
        if stage.endswith("sft"):
            args = SFTConfig(tp_reduction="mean", gradient_accumulation_steps=2, **options)
            return SFTTrainer(chat if is_chat else bart, args, ROWS)
        if stage.endswith("dpo"):
            return DPOTrainer(trained_chat if is_chat else trained, length, DPOConfig(**options), PAIRS)
        if stage.endswith("ppo"):
            return PPOTrainer(trained_chat if is_chat else trained, length, PPOConfig(temperature=2.0, **options), ROWS)
        args = CheckerConfig(model_name_or_path=tiny.save_nli(tmp_path / "nli"), disable_dropout=True, **options)
        return CheckerTrainer(args=args, train_dataset=tiny.judged(8))

    return build


def passes_of(trainer):
    calls = []
    compute_loss = trainer.compute_loss
    trainer.compute_loss = lambda *given, **options: calls.append(1) or compute_loss(*given, **options)
    trainer.train()
    return len(calls)


@pytest.mark.parametrize(("stage", "family"), [("sft", "t5"), ("sft", "bart"), ("ppo", "t5")])
def test_a_row_far_over_the_budget_keeps_fewer_activations_and_gives_the_same_weights(
    stage, family, models, extractor, tmp_path
):
    def kept_bytes(budget):
        options = {"output_dir": tmp_path / str(budget), "extractor": extractor, "use_cpu": True, "max_steps": 2}
        options |= {"optim": "sgd", "learning_rate": 0.05, "per_device_train_batch_size": 1, "max_target_length": 30}
        options |= {"freeze_encoder": True, "use_peft": True, "max_tokens_per_batch": budget}
        if stage == "sft":
            trainer = SFTTrainer(models[family], SFTConfig(**options), ROWS)
        else:
            trainer = PPOTrainer(models[family], length, PPOConfig(num_generations=1, **options), ROWS)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda kept: sizes.append(kept.nbytes) or kept, lambda x: x):
            trainer.train()
        assert not trainer.model.backbone.pretrained.is_activation_checkpointing
        return sum(sizes)

    assert kept_bytes(1) < 0.8 * kept_bytes(10_000)
    assert tiny.distance(tmp_path / "1", tmp_path / "10000") < 1e-6


@pytest.mark.parametrize("stage", ["sft", "ppo", "dpo", "checker", "chat-sft", "chat-ppo", "chat-dpo"])
def test_a_small_budget_takes_more_passes_to_the_same_weights(build, stage, tmp_path):
    assert passes_of(build(stage, "parts", max_tokens_per_batch=1)) >= 4 * passes_of(build(stage, "whole"))
    assert tiny.distance(tmp_path / "parts", tmp_path / "whole") < 1e-5
    ours, theirs = (tiny.read_steps(tmp_path / name / "metrics.jsonl")[-1] for name in ("parts", "whole"))
    for name in (name for name in ours if name.startswith(("loss", "grad_norm"))):
        assert ours[name] == pytest.approx(theirs[name], abs=1e-4, rel=1e-3)
    assert ours["grad_norm"] > 1e-3


def run_out_of_memory(trainer, failing):
    """In the backward pass, when the head has its gradient already."""
    passes = iter(range(999))

    def fail(gradient):
        if failing(next(passes)):
            raise torch.OutOfMemoryError

    trainer.model.backbone.pretrained.get_encoder().layers[0].fc1.weight.register_hook(fail)
    trainer.train()


def test_after_running_out_of_memory_the_step_is_repeated_with_half_the_budget(build, tmp_path, caplog):
    build("sft", "whole").train()
    run_out_of_memory(build("sft", "again", max_tokens_per_batch=1000), lambda number: number == 1)
    assert "repeated in parts of 500 tokens" in caplog.text
    assert tiny.distance(tmp_path / "again", tmp_path / "whole") < 1e-5
    ours, theirs = (tiny.read_steps(tmp_path / name / "metrics.jsonl")[0] for name in ("again", "whole"))
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_one_row_that_does_not_fit_is_an_error(build):
    with pytest.raises(ErosError, match=r"ran out of memory. Lower max_source_length"):
        run_out_of_memory(build("sft", "run", max_tokens_per_batch=1000), lambda number: True)


def test_a_long_sample_pads_no_group_beyond_the_budget(build):
    trainer = build("ppo", "run", max_tokens_per_batch=30)
    lengths = [20, 3, 4, 5] + [3] * 12
    actions = padded([[7] * length for length in lengths])
    shapes = []
    compute_loss = trainer.compute_loss

    def recorded(model, inputs, **options):
        shapes.append(tuple(inputs["trajectory"].actions.shape))
        return compute_loss(model, inputs, **options)

    trainer.compute_loss = recorded
    with patch("eros.training.ppo.rollouts.sample_rollouts", return_value=(actions, *torch.zeros(2, *actions.shape))):
        trainer.train()
    assert set(shapes) == {(1, 20), (3, 5), (4, 3)}
