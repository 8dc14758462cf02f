from unittest.mock import Mock

import pytest
import tiny
import torch

from eros import Summarizer, matmul
from eros_extraction.loader import load_extractor


@pytest.mark.parametrize(
    ("cpu", "exact", "chosen"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_bw": True}, True, True),
        ({"cpu_name": "AMD EPYC", "avx512_bw": True}, False, False),
        ({"cpu_name": "AMD EPYC", "avx512_bw": False}, True, False),
        ({"cpu_name": "AMD EPYC", "avx512_bw": True, "amx_bf16": True}, True, False),
        ({"cpu_name": "Intel Xeon", "avx512_bw": True}, True, False),
    ],
)
def test_onednn_is_chosen_only_on_amd_and_only_if_it_rounds_nothing(monkeypatch, cpu, exact, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    monkeypatch.setattr(matmul, "matmul_is_exact", lambda: exact)
    matmul.choose_matmul_backend()
    assert matmul.uses_onednn() == chosen


def test_the_trial_sees_rounding():
    assert matmul.matmul_is_exact()
    with torch.autocast("cpu", torch.bfloat16):
        assert not matmul.matmul_is_exact()


def test_attention_by_plain_products_gives_what_the_fused_kernel_does(bart, extractor, monkeypatch):
    rows = [*tiny.pairs(2), {"document": " and ".join(tiny.NAMES), "summary": "Acme."}]

    def results():
        model = tiny.with_head(bart, extractor)
        sources, targets = tiny.batches(model, rows)
        log_probs = model(sources, targets.actions).log_probs
        log_probs.sum().backward()
        gradients = [weights.grad for weights in model.parameters() if weights.grad is not None]
        texts = Summarizer(model, load_extractor(extractor))([row["document"] for row in rows], num_beams=2)
        return [log_probs, *gradients], texts

    fused, fused_texts = results()
    monkeypatch.setattr("eros.model.backbones.segments.uses_onednn", lambda: True)
    plain, plain_texts = results()
    torch.testing.assert_close(plain, fused, atol=1e-4, rtol=1e-4)
    assert plain_texts == fused_texts


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (2, 3), (5,), (300, 1)])
@pytest.mark.parametrize("bias", [True, False])
def test_the_weights_first_give_what_the_layer_gives(shape, bias):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(6, 9, bias), torch.randn(*shape, 6)
    torch.testing.assert_close(matmul.weights_first(layer, inputs), layer(inputs))


@pytest.mark.parametrize("beams", [1, 3])
def test_decoding_with_the_weights_first_changes_neither_the_text_nor_the_model(bart, extractor, monkeypatch, beams):
    model = tiny.with_head(bart, extractor)
    spy = Mock(wraps=matmul.weights_first)
    monkeypatch.setattr("eros.model.backbones.base.weights_first", spy)
    texts = []
    for is_amd in (False, True):
        monkeypatch.setattr("eros.model.backbones.base.uses_mkl_on_amd", Mock(return_value=is_amd))
        documents = [row["document"] for row in tiny.pairs(2)]
        texts.append(Summarizer(model, load_extractor(extractor))(documents, num_beams=beams))
        assert spy.called == is_amd
    assert texts[0] == texts[1]
    assert not any("forward" in vars(layer) for layer in model.modules())


def test_frozen_weights_are_rounded_once_for_a_loop_and_stay_frozen(bart, extractor):
    model = tiny.with_head(bart, extractor).requires_grad_(False)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16), model.backbone.decoding():
        hidden = torch.ones(1, 32)
        first = model.backbone.logits(hidden)
        model.backbone.pretrained.get_output_embeddings().weight.zero_()
        assert first.any() and torch.equal(model.backbone.logits(hidden), first)
    assert not any(weights.requires_grad for weights in model.parameters())
