"""With `adapter_weight`, training is the same, and the model keeps a share of the adapter."""

import pytest
import torch

from eros import ErosError
from eros.model.loader import load_model
from eros.model.lora import merge_adapter

OPTIONS = {"use_peft": True, "max_steps": 4, "learning_rate": 0.01, "copy_head": "none"}


def merged(model):
    merge_adapter(model)
    return torch.cat([weights.detach().flatten() for weights in model.backbone.pretrained.parameters()])


def test_the_saved_model_lies_between_the_start_and_the_fully_trained_one(sft, trained, tmp_path):
    sft("full", trained, **OPTIONS).train()
    (trainer := sft("part", trained, adapter_weight=0.25, **OPTIONS)).train()
    start, full, part = (merged(load_model(str(name))) for name in (trained, tmp_path / "full", tmp_path / "part"))
    assert (full - start).abs().max() > 0.001
    assert torch.allclose(part - start, 0.25 * (full - start), atol=1e-6)
    assert torch.allclose(merged(trainer.model), part, atol=1e-6)


def test_a_resumed_run_keeps_the_weight_and_ends_as_an_unbroken_one(sft, trained, tmp_path):
    sft("whole", trained, adapter_weight=0.5, save_steps=2, **OPTIONS).train()
    sft("resumed", trained, resume_from_checkpoint=str(tmp_path / "whole/checkpoint-2"), **OPTIONS).train()
    assert torch.allclose(*(merged(load_model(str(tmp_path / name))) for name in ("whole", "resumed")), atol=1e-6)


def test_it_needs_an_adapter(sft):
    with pytest.raises(ErosError, match="adapter_weight has no effect without use_peft"):
        sft(adapter_weight=0.5)
