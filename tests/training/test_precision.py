"""A run takes bf16 unasked only where it pays, and never against a wish or a checkpoint."""

from contextlib import nullcontext

import pytest
import tiny
import torch

from eros.model.backbones.base import Backbone
from eros.training import config, defaults


@pytest.fixture
def weights(eros, bart, extractor, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "fastest_dtype", lambda device: torch.bfloat16)
    monkeypatch.setattr(defaults, "MIN_WIDTH", 32)
    common = ["--model_name_or_path", bart, "--extractor", extractor, "--max_steps", 2, "--save_steps", 1, "--use_cpu"]
    common += ["--train_file", tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs()), "--freeze_encoder", "false"]

    def train(name, *flags):
        result = eros("sft", *common, "--output_dir", tmp_path / name, *flags)
        assert result.status == 0, result.err
        return (tmp_path / name / "model.safetensors").read_bytes()

    return train


def test_bf16_is_taken_for_a_wide_model_on_a_processor_that_has_it(weights, monkeypatch):
    full = weights("full", "--bf16", "false")
    assert weights("unasked") == weights("half", "--bf16") != full == weights("not", "--bf16_if_supported", "false")
    monkeypatch.setattr(defaults, "MIN_WIDTH", 33)
    assert weights("narrow") == full != weights("asked", "--bf16_if_supported")
    monkeypatch.setattr(defaults, "MIN_WIDTH", 32)
    monkeypatch.setattr(config, "fastest_dtype", lambda device: torch.float32)
    assert weights("older") == full


@pytest.mark.parametrize("flags", [[], ["--bf16", "false"]])
def test_a_resumed_run_and_a_stored_config_keep_the_precision(weights, tmp_path, flags):
    whole = weights("whole", *flags)
    assert weights("resumed", "--resume_from_checkpoint", tmp_path / "whole/checkpoint-1") == whole
    assert weights("again", "--config", tmp_path / "whole/run_config.yaml") == whole


def test_frozen_weights_that_are_cast_once_train_as_autocast_would(sft, monkeypatch):
    def trained(name):
        trainer = sft(name, bf16=True, freeze_encoder=True, use_peft=True)
        trainer.train()
        assert not any("forward" in vars(layer) for layer in trainer.model.backbone.modules())
        return trainer.model.state_dict()

    once = trained("once")
    monkeypatch.setattr(Backbone, "frozen_weights_in", lambda *arguments: nullcontext())
    assert all(weights.equal(once[name]) for name, weights in trained("each").items())
