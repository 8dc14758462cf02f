import pytest
import tiny
import torch

from eros.data.batches import PAD
from eros.model import spancopy
from eros.model.backbones import seq2seq
from eros.model.backbones.encoder import StateCache, encode_rows, encode_together
from eros.model.heads.copy import entity_vectors
from eros.model.loader import load_model

SHORT = {"document": "Acme collects your email.", "summary": "Acme shares email."}
LONG = {"document": " and ".join(tiny.NAMES * 4), "summary": "Halcyon shares photos with Gannet and with Fathom."}
NAMELESS = {"document": "this policy says that.", "summary": "this says."}
HEADS = ["mixture", "paper"]


def first_step(model, rows):
    sources, _ = tiny.batches(model, rows)
    return model.step(torch.tensor([model.opening] * len(rows)), model.encode(sources), None)[0]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_without_a_head_it_is_the_backbone(models, extractor, family):
    model = tiny.with_head(models[family], extractor, "none")
    sources, targets = tiny.batches(model, [LONG])
    previous = torch.cat([torch.tensor([model.opening]), targets.actions[:, :-1]], dim=1)
    own = model.backbone.pretrained(input_ids=sources.ids, decoder_input_ids=previous).logits[
        :, len(model.opening) - 1 :
    ]
    expected = own.log_softmax(-1).gather(2, targets.actions.unsqueeze(-1)).squeeze(-1)
    assert torch.allclose(model(sources, targets.actions).log_probs, expected, atol=1e-5)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("kind", HEADS)
def test_a_row_scores_the_same_alone_and_beside_a_longer_one(models, extractor, family, kind):
    model = tiny.with_head(models[family], extractor, kind, relevance=True)
    together = tiny.log_probs(model, [SHORT, LONG, NAMELESS])
    for at, row in enumerate([SHORT, LONG, NAMELESS]):
        alone = tiny.log_probs(model, [row])[0]
        assert torch.allclose(together[at, : len(alone)], alone, atol=1e-4)


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("rows", [[NAMELESS], [NAMELESS, LONG]], ids=["alone", "batched"])
def test_a_document_without_entities_copies_nothing_and_has_finite_gradients(bart, extractor, kind, rows):
    model = tiny.with_head(bart, extractor, kind, relevance=True)
    probabilities = first_step(model, rows)[0].exp()
    assert probabilities[model.vocabulary.size :].sum() == 0
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-5)
    sources, targets = tiny.batches(model, rows)
    model(sources, targets.actions).log_probs.sum().backward()
    assert all(weights.grad.isfinite().all() for weights in model.parameters() if weights.grad is not None)


def test_a_new_mixture_head_copies_a_name_as_far_as_the_model_would_begin_it(bart, extractor):
    model = tiny.with_head(bart, extractor, "none")
    plain = first_step(model, [LONG])[0].exp()
    model.set_head("mixture", relevance=False)
    first_tokens = [model.vocabulary.tokenize(name)[0][0] for name in tiny.NAMES]
    expected = torch.cat([plain, model.head.gate[-1].bias.exp() * plain[first_tokens]])
    assert torch.allclose(first_step(model, [LONG])[0].exp(), expected / expected.sum(), atol=1e-6)


def test_an_entitys_vector_is_the_mean_over_its_mentions(bart, extractor):
    model = tiny.with_head(bart, extractor)
    rows = [{"document": "to Acme and Cobalt and Acme"}, LONG]
    sources, _ = tiny.batches(model, rows)
    states = torch.randn(*sources.ids.shape, 4)
    positions = tiny.prepared(model, rows)[0].source.candidates[0].positions
    assert len(positions) == 2
    assert torch.allclose(entity_vectors(states, sources)[0, 0], states[0, positions].mean(0))


def test_under_the_papers_head_the_input_after_a_copy_is_the_mean_of_its_token_embeddings(models, extractor):
    model = tiny.with_head(models["pegasus"], extractor, "paper")
    sources, _ = tiny.batches(model, [LONG])
    tokens = sources.spellings[0, 1, 0]
    decoder, seen = model.backbone.pretrained.get_decoder(), []
    decoder.register_forward_pre_hook(lambda _, args, kwargs: seen.append(kwargs["inputs_embeds"]), with_kwargs=True)
    model.decode(torch.tensor([[model.vocabulary.size + 1]]), model.encode(sources))
    assert (tokens != PAD).sum() == 2
    assert torch.allclose(seen[0][0, 0], decoder.embed_tokens(tokens[tokens != PAD]).mean(0))


def test_under_the_papers_head_no_word_piece_can_follow_a_copy(bart, extractor):
    model = tiny.with_head(bart, extractor, "paper")
    sources, _ = tiny.batches(model, [SHORT])
    after = model.step(torch.tensor([[*model.opening, model.vocabulary.size]]), model.encode(sources), None)[0][0].exp()
    probability = {text: after[model.vocabulary.tokenize(text)[0][0]].item() for text in ("s", " shares", ".", "'s")}
    assert probability.pop("s") == 0
    assert min(probability.values()) > 0


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_padded_batch_encodes_as_its_rows_do(models, family):
    encoder, rows = (
        load_model(models[family]).backbone.pretrained.get_encoder(),
        [torch.arange(5, 9), torch.arange(5, 30)],
    )
    for together, alone in zip(encode_together(encoder, rows), encode_rows(encoder, rows), strict=True):
        assert torch.allclose(together, alone, atol=1e-5)


def test_the_state_cache_keeps_within_its_size_and_says_so(bart, caplog):
    encoder, rows = (
        load_model(bart).backbone.pretrained.get_encoder(),
        [torch.arange(start, start + 8) for start in range(5, 9)],
    )
    cache = StateCache(gigabytes=2 * 8 * 32 * 4 / 2**30)
    for row in rows + rows:
        assert torch.equal(cache.encode_rows(encoder, [row])[0], encode_rows(encoder, [row])[0])
    assert len(cache.states) == 2
    assert caplog.text.count("encoder_cache_gb") == 1


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_packed_and_shared_sources_and_chunked_logits_change_no_value_or_gradient(
    models, extractor, family, monkeypatch
):
    model = tiny.with_head(models[family], extractor, relevance=True)
    rows = [row | {"document": row["document"] + " every day" * 5 * at} for at, row in enumerate(tiny.pairs(3))]
    documents = torch.tensor([2, 0, 0, 1, 2])
    (once, _), (repeated, targets) = tiny.batches(model, rows), tiny.batches(model, [rows[at] for at in documents])

    def results(sources, documents):
        log_probs = model(sources, targets.actions, 0.7, documents).log_probs
        return [
            log_probs,
            *torch.autograd.grad(
                log_probs.sum(),
                [w for w in model.parameters() if w.requires_grad],
                materialize_grads=True,
                allow_unused=True,
            ),
        ]

    monkeypatch.setattr(spancopy, "LOGITS_AT_ONCE", 4 * model.vocabulary.size)
    quick = results(once, documents)
    monkeypatch.undo()
    monkeypatch.setattr(seq2seq, "cross_attention_cache", lambda *arguments: None)
    model.backbone.pretrained.set_attn_implementation("eager")
    for part in model.modules():
        part.has_packed_attention = False
    for ours, plain in zip(quick, results(repeated, None), strict=True):
        assert (ours - plain).abs().max() <= 1e-4 * max(1, plain.abs().max())


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_under_mixed_precision_the_distribution_is_in_fp32(bart, extractor, precision):
    model = tiny.with_head(bart, extractor)
    with torch.autocast("cpu", precision):
        log_probs = model.step(
            torch.tensor([model.opening]), model.encode(tiny.batches(model, tiny.pairs(1))[0]), None
        )[0]
    assert log_probs.dtype == torch.float32
    assert log_probs.exp().sum().item() == pytest.approx(1, abs=1e-5)
