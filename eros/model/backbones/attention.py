"""Computes the decoder's cross-attention keys and values once for each document, and never for padding.

This serves a GPU, and any model that `segments.py` cannot pack.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, EncoderDecoderCache

from eros.model.backbones.segments import spread, takes_boolean_mask
from eros.model.memory import Memory


def empty_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def select_rows(cache: Cache, rows: Tensor, same_sources: bool) -> None:
    """Keep `rows` of the cache, in that order. With `same_sources`, the cross-attention cache stays as it is."""
    if same_sources and isinstance(cache, EncoderDecoderCache):
        cache = cache.self_attention_cache
    cache.reorder_cache(rows)


def keys_and_values(decoder: Any, states: Tensor) -> DynamicCache:
    """Return the cross-attention cache for `states` [B, S, D]. One dummy step fills it, in any kind of decoder."""
    cache = empty_cache()
    blank = states.new_zeros(len(states), 1, states.shape[-1])
    mask = blank.new_ones(1, 1, 1, 1, dtype=torch.bool) if takes_boolean_mask(decoder) else None
    decoder(inputs_embeds=blank, attention_mask=mask, encoder_hidden_states=states, cache=cache, use_cache=True)
    return cache.cross_attention_cache


def cross_attention_cache(
    decoder: Any, memory: Memory, documents: Tensor, cache: EncoderDecoderCache | None = None
) -> EncoderDecoderCache | None:
    """Fill `cache`, or a new one, for a decoder whose rows summarize the `documents` [R] of `memory`.

    All tokens but the padding are projected as one row, with gradients. If that would save nothing, or the decoder
    would ignore a cache, `cache` is returned unchanged.
    """
    mask = memory.mask
    tokens = memory.tokens or int(memory.mask.sum())
    skips_cache = getattr(decoder, "gradient_checkpointing", False) or getattr(decoder, "layerdrop", 0)
    saves_nothing = not torch.is_grad_enabled() and tokens >= len(documents) * mask.shape[1]
    if (decoder.training and skips_cache) or saves_nothing:
        return cache
    cache = empty_cache() if cache is None else cache
    real = mask.flatten().byte().argsort(descending=True, stable=True)[:tokens]  # `nonzero` would wait for the device.
    packed = keys_and_values(decoder, memory.last_hidden_state.flatten(0, 1).index_select(0, real)[None])
    # Padding points at the token before it, and is masked.
    places = (mask.flatten().cumsum(0) - 1).view_as(mask)[documents]
    for number, layer in enumerate(packed.layers):
        cache.cross_attention_cache.update(spread(layer.keys, places), spread(layer.values, places), number)
        cache.is_updated[number] = True
    return cache
