"""The decoder's keys and values for the sources, computed once a document, and never for padding.

This serves a GPU, and any model that `packing` does not.
"""

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache


def empty_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def cross_attention_cache(
    decoder: nn.Module, states: Tensor, mask: Tensor, documents: Tensor, cache: EncoderDecoderCache | None = None
) -> EncoderDecoderCache | None:
    """Fill `cache`, or a new one, for a decoder whose rows are about those `documents` [R] of `states` [B, S, D].

    The decoder takes one blank step over all the real tokens as one row, which leaves their keys and values behind,
    with gradients. That needs no knowledge of its layers. Where it would save nothing, or the decoder would drop a
    cache, `cache` is returned as it is.
    """
    drops_it = decoder.training and (
        getattr(decoder, "gradient_checkpointing", False) or getattr(decoder, "layerdrop", 0)
    )
    # In training all ranks must take one path: DeepSpeed pairs their gradients by the order in which they come.
    if drops_it or (not torch.is_grad_enabled() and int(mask.sum()) >= len(documents) * mask.shape[1]):
        return cache
    packed, cache = empty_cache(), empty_cache() if cache is None else cache
    blank = states.new_zeros(1, 1, states.shape[-1])
    decoder(inputs_embeds=blank, encoder_hidden_states=states[mask][None], cache=packed, use_cache=True)
    # Padding points at the token before it, and is masked.
    places = (mask.flatten().cumsum(0) - 1).view_as(mask)[documents]
    for number, layer in enumerate(packed.cross_attention_cache.layers):
        cache.cross_attention_cache.update(_spread(layer.keys, places), _spread(layer.values, places), number)
        cache.is_updated[number] = True
    return cache


def _spread(packed: Tensor, places: Tensor) -> Tensor:
    """From [1, H, N, d] to [R, H, S, d]."""
    return torch.index_select(packed[0], 1, places.flatten()).unflatten(1, places.shape).transpose(0, 1)
