from copy import deepcopy

import pytest
import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from eros_rewards.claims.deberta import FrozenAttention, project_positions_once
from recipes.checker_data.train import speed_up

V3 = {"relative_attention": True, "position_buckets": 16, "max_position_embeddings": 32, "share_att_key": True}
V3 |= {"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "position_biased_input": False}
SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.mark.parametrize("length", [1, 5, 16, 70])
@torch.no_grad()
def test_the_logits_are_those_of_transformers_with_padding_and_beyond_the_last_bucket(length):
    torch.manual_seed(0)
    model = DebertaV2ForSequenceClassification(DebertaV2Config(**SMALL, **V3, initializer_range=0.5)).eval()
    ids = torch.randint(1, 50, (2, length))
    mask = torch.arange(length) <= torch.tensor([[length], [length // 2]])
    expected = model(ids, mask.long()).logits
    project_positions_once(model)
    assert sum(isinstance(part, FrozenAttention) for part in model.modules()) == 2
    assert torch.allclose(model(ids, mask.long()).logits, expected, atol=1e-5)


def test_trained_layers_get_the_gradients_of_transformers_at_every_step_and_keep_their_weights_names():
    torch.manual_seed(0)
    plain = DebertaV2ForSequenceClassification(DebertaV2Config(**SMALL, **V3, initializer_range=0.5)).eval()
    plain.requires_grad_(False).deberta.encoder.layer[1:].requires_grad_()
    fast = deepcopy(plain)
    speed_up(fast, trained_layers=1, in_bf16=False)
    ids = torch.randint(1, 50, (2, 20))
    for model in (plain, fast):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            model(ids).logits[:, 0].sum().backward()
            optimizer.step()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)
