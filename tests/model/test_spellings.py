"""A text's probability is the sum over all the ways to write it, in training and in search."""

import pytest
import tiny
import torch

from eros.data.batches import PAD, padded
from eros.data.vocabulary import space_after
from eros.generation.beam_search import generate
from eros.generation.options import Decoding
from eros.generation.sampler import sample_rollouts
from eros.model.loader import load_model
from eros.model.spellings import attached_after, spelled_out, unpadded, written_from

ROW = {
    "document": "to Borealis Labs and Borealis and Labs and Acme and Borealis Labs Group and Zyx",
    "summary": "Acme shares with Borealis Labs (Zyx) and Acme.",
}


def ways_to_write(model, tokens, spellings, actions=(), whole=True):
    """By brute force. Unless `whole`, the last copy may go on beyond `tokens`."""
    text = spelled_out(model.vocabulary, model.opening, actions, spellings)[0][len(model.opening) :]
    if text == tokens or (not whole and text[: len(tokens)] == tokens):
        yield list(actions)
    elif text == tokens[: len(text)]:
        for action in (tokens[len(text)], *range(model.vocabulary.size, model.vocabulary.size + len(spellings))):
            yield from ways_to_write(model, tokens, spellings, (*actions, action), whole)


def summed(model, sources, ways):
    return model(sources, padded(ways), documents=torch.zeros(len(ways), dtype=int)).log_probs.sum(1).logsumexp(0)


def keen_to_copy(folder, extractor):
    model = tiny.with_head(folder, extractor, relevance=True)
    torch.nn.init.constant_(model.head.gate[-1].bias, 4)
    return model


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_loss_is_the_sum_over_every_way_of_writing_the_reference(sft, models, extractor, family):
    model = keen_to_copy(models[family], extractor)
    trainer = sft(model=model, rows=[ROW], ce_weight=1.0, backbone_weight=0.0, repair_references=False)
    batch = trainer.data_collator([trainer.train_dataset[0]])
    sources, tokens = batch["sources"], batch["targets"].actions[0].tolist()
    ways = list(ways_to_write(model, tokens, unpadded(sources.spellings)[0]))
    assert len(ways) == 2 * 5 * 2 * 2  # "Borealis Labs" is one copy, or two words that are each spelled or copied.
    loss, expected = trainer.compute_loss(model.eval(), batch), -summed(model, sources, ways) / len(tokens)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert loss < -summed(model, sources, ways[:1]) / len(tokens) - 0.1
    weights = model.head.gate[-1].weight
    assert torch.allclose(*(torch.autograd.grad(value, weights)[0] for value in (loss, expected)), atol=1e-5)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_each_token_has_its_probability_after_those_before_it(models, extractor, family):
    model = keen_to_copy(models[family], extractor)
    sources, targets = tiny.batches(model, [ROW, tiny.pairs()[0]], copies=False)
    prefixes = model(sources, targets.actions, marginal=True).log_probs[0].cumsum(0)
    tokens, spellings = targets.actions[0].tolist(), unpadded(sources.spellings)[0]
    for count in range(1, len(tokens) + 1):
        ways = list(ways_to_write(model, tokens[:count], spellings, whole=False))
        assert prefixes[count - 1].item() == pytest.approx(summed(model, sources, ways).item(), abs=1e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_greedy_search_takes_the_token_that_is_likeliest_by_all_ways_together(models, extractor, family):
    model = keen_to_copy(models[family], extractor)
    sources, _ = tiny.batches(model, [ROW])
    size, generation = model.vocabulary.size, Decoding(max_target_length=7).applied_to(model)
    [actions] = generate(model, model.encode(sources), [ROW["document"]], generation)
    tokens = spelled_out(model.vocabulary, model.opening, actions, unpadded(sources.spellings)[0])[0]
    tokens = tokens[len(model.opening) :][: model.actions_within(7)]
    assert max(actions) >= size
    for count, token in enumerate(tokens):
        options = torch.tensor([[*tokens[:count], other] for other in range(size)])
        scores = model(sources, options, documents=torch.zeros(size, dtype=int), marginal=True).log_probs[:, -1]
        assert scores.exp().sum().item() == pytest.approx(1, abs=1e-3)
        assert scores.argmax() == token


def test_beams_that_reach_one_text_are_one_beam(trained):
    model = load_model(trained)
    rows = tiny.pairs(1)
    sources, _ = tiny.batches(model, rows)
    generation = Decoding(num_beams=6).applied_to(model)
    beams = generate(model, model.encode(sources), [rows[0]["document"]], generation, num_return_sequences=6)
    texts = [model.vocabulary.render(actions, tiny.prepared(model, rows)[0].source.names)[0] for actions in beams]
    assert texts[0] == rows[0]["summary"]
    assert len(set(texts)) == 6


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_the_decoder_reads_a_copys_tokens_and_they_are_no_actions(models, extractor, family):
    model, fed = keen_to_copy(models[family], extractor), []
    sources, _ = tiny.batches(model, [ROW])
    documents, embed = torch.zeros(1, dtype=int), model.backbone.embed
    model.backbone.embed = lambda tokens: fed.extend(tokens[0].tolist()) or embed(tokens)
    noise = torch.rand(1, 30, generator=torch.Generator().manual_seed(0))
    actions, log_probs, _ = sample_rollouts(model, sources, documents, noise, 1.0, None)
    tokens, _ = spelled_out(model.vocabulary, model.opening, actions[0].tolist(), unpadded(sources.spellings)[0])
    assert fed == tokens[: len(fed)]
    assert PAD not in actions and actions.shape[1] < len(fed) - 3
    assert torch.allclose(model(sources, actions).log_probs, log_probs, atol=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("before", ["to", "to (", 'to "', '"to"', "non-", "to -", "to #Acme1#", "to #", "to $", "to."])
def test_a_copy_is_spelled_with_the_space_that_it_is_rendered_with(models, extractor, family, before):
    model = tiny.with_head(models[family], extractor)
    vocabulary = model.vocabulary
    tokens = model.opening + vocabulary.tokenize(before)[0]
    assert vocabulary.attaches(tokens) == attached_after(torch.tensor([tokens]), model.spacing)[0, -1]
    text = vocabulary.text_of(tokens + vocabulary.spellings("Acme")[vocabulary.attaches(tokens)])
    assert text.strip() == before + space_after(before) + "Acme"


def test_a_name_is_written_once_all_its_tokens_are():
    spellings = torch.tensor([[[[5, 6], [7, 6]], [[8, PAD], [9, PAD]], [[5, 3], [7, 3]]]])
    assert written_from(torch.tensor([[0, 7, 6, 8, 5]]), spellings, 10).tolist() == [[2, 3, 5]]
