"""DeBERTa's attention for weights that no longer change, with its relative positions projected once.

transformers projects all 512 anew in every layer of every pass, which is a third of the work on a short passage.
B is the rows, H the heads, T the tokens, P the relative positions, d a head's width.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


@torch.no_grad()
def project_positions_once(model: Any) -> None:
    """For inference with a DeBERTa-v3 that has its final weights, precision and device. Any other is left as it is."""
    config = model.config
    terms = set(getattr(config, "pos_att_type", None) or ())
    if config.model_type == "deberta-v2" and getattr(config, "share_att_key", False) and terms == {"c2p", "p2c"}:
        encoder = model.base_model.encoder
        for layer in encoder.layer:
            layer.attention.self = FrozenAttention(layer.attention.self, encoder.get_rel_embedding())


class FrozenAttention(nn.Module):
    def __init__(self, original: Any, positions: Tensor) -> None:
        super().__init__()
        self.heads = original.num_attention_heads
        self.span = original.pos_ebd_size
        self.projections = nn.ModuleList([original.query_proj, original.key_proj, original.value_proj])
        self.scale = (3 * original.attention_head_size) ** -0.5  # There are three terms.
        self.position_queries = self.scale * self._by_head(original.query_proj(positions[None]))
        self.position_keys = self.scale * self._by_head(original.key_proj(positions[None]))

    def forward(self, hidden: Tensor, mask: Tensor, *unused: Any, relative_pos: Tensor, **more: Any) -> Any:
        query, key, value = (self._by_head(project(hidden)) for project in self.projections)
        # Two of T tokens are less than T apart, and a bucket's number is no larger than its distances.
        first = max(0, self.span - hidden.shape[1])
        near = slice(first, 2 * self.span - first)
        places = ((relative_pos + self.span).clamp(0, 2 * self.span - 1) - first).expand(*query.shape[:2], -1, -1)
        bias = (query @ self.position_keys[:, :, near].mT).gather(-1, places)
        bias += (self.position_queries[:, :, near] @ key.mT).gather(-2, places)
        bias.masked_fill_(mask[:, :, :1] == 0, torch.finfo(bias.dtype).min)  # The first token is no padding.
        read = scaled_dot_product_attention(query, key, value, bias, scale=self.scale)
        return read.transpose(1, 2).flatten(2), None

    def _by_head(self, states: Tensor) -> Tensor:
        """From [B, T, H·d] to [B, H, T, d]."""
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)
