"""Speeds up DeBERTa's attention for weights that no longer change, by projecting its relative positions once.

transformers projects all 512 anew in every layer of every pass, which is a third of the work on a short passage.
B is the rows, H the heads, T the tokens, d a head's width.
"""

from typing import Any

import torch
from torch import Tensor, nn


def project_positions_once(model: Any) -> None:
    """Patch a DeBERTa-v3 classifier, whose attention then has no dropout. Leave any other model alone."""
    config = model.config
    terms = set(getattr(config, "pos_att_type", None) or ())
    if config.model_type == "deberta-v2" and getattr(config, "share_att_key", False) and terms == {"c2p", "p2c"}:
        layers = model.base_model.encoder.layer
        for layer in layers:
            layer.attention.self = FrozenAttention(layer.attention.self)
        layers[-1].attention.register_forward_hook(_first_token)


def _first_token(attention: nn.Module, inputs: Any, outputs: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
    """Keep only the first token, which is all that a classifier reads, so the last feed-forward layer does less."""
    return outputs[0][:, :1], outputs[1]


class FrozenAttention(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.heads = original.num_attention_heads
        self.span = original.pos_ebd_size
        self.query_proj = original.query_proj
        self.key_proj = original.key_proj
        self.value_proj = original.value_proj
        self.scale = (3 * original.attention_head_size) ** -0.5  # An attention score has three terms.
        self.positions: list[Tensor] = []  # The first pass projects them, as queries and as keys.

    def forward(self, hidden: Tensor, mask: Tensor, *unused: Any, relative_pos: Tensor, **more: Any) -> Any:
        projections = self.query_proj, self.key_proj, self.value_proj
        query, key, value = (self._by_head(project(hidden)) for project in projections)
        if not self.positions:
            self.positions = [self.scale * self._by_head(p(more["rel_embeddings"][None])) for p in projections[:2]]
        pairs = relative_pos.flatten(0, -2)
        falling = torch.cat([pairs[:, 0].flip(0), pairs[0, 1:]])  # These are the buckets of distances T − 1 to 1 − T.
        places = (falling + self.span).clamp(0, 2 * self.span - 1)
        position_keys = self.positions[1].index_select(2, places)
        position_queries = self.positions[0].index_select(2, places.flip(0))
        padding = (mask[:, :, :1] == 0).to(query.dtype) * torch.finfo(query.dtype).min  # The first row masks padding.

        def attend(query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
            scores = _shifted(key @ position_queries.mT).mT.contiguous()  # Adding a transposed view is 3× slower.
            scores += _shifted(query @ position_keys.mT)
            scores += (query * self.scale) @ key.mT
            return scores.add_(padding).softmax(-1) @ value

        rows = 1 if hidden.is_cpu else len(hidden)  # One row's scores stay in a processor's cache.
        attended = map(attend, *(tensor.split(rows) for tensor in (query, key, value, padding)))
        return torch.cat([part.transpose(1, 2) for part in attended]).flatten(2), None

    def _by_head(self, states: Tensor) -> Tensor:
        """Reshape [B, T, H·d] to [B, H, T, d]."""
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def _shifted(by_distance: Tensor) -> Tensor:
    """View [B, H, T, 2T − 1] as [B, H, T, T], as Transformer-XL does. A gather would take as long as the matmuls."""
    count, width = by_distance.shape[2:]
    rows = by_distance.flatten(2).narrow(-1, count - 1, count * max(1, width - 1))
    return rows.unflatten(-1, (count, -1))[..., :count]
