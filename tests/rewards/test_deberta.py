import pytest
import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from eros_rewards.claims.deberta import FrozenAttention, project_positions_once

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
