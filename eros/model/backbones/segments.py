"""Packs a batch's sources and summaries end to end on a CPU, with no padding, and no copy for each sample.

This works for BART, PEGASUS and T5's decoder. Linear layers run once on all tokens, and only attention goes document by
document. The attention function is registered with transformers, and acts as `sdpa` unless it is given `segments`. A
GPU would lose more on the many small calls than it saves.
"""

from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from eros.matmul import uses_onednn

_SCORES_KEPT = 2**20
"""With more attention scores than this for one source, training takes the fused kernel, which stores no scores."""
_CROSS_SCORES_KEPT = 2**26
"""A decoder layer stores up to this many scores for all its sources, since the fused kernel takes twice as long."""
_NAME = "eros_packed_sdpa"
PACKED_FAMILIES = ("bart", "pegasus", "t5")
ABSOLUTE_POSITIONS = ("bart", "pegasus")
"""These add positions before the first layer, so their own rows can be packed. T5's are in its self-attention."""


@dataclass(frozen=True)
class Segments:
    """Says how packed keys divide into sources, and which source each row of the queries attends to."""

    lengths: list[int]
    documents: list[int]
    packed_rows: list[int] | None = None
    """If the rows of the queries are packed too, these are their lengths."""
    contiguous: dict[Any, list[list[Tensor]]] = field(default_factory=dict, compare=False)
    """During decoding, this caches each layer's keys and values, split by source."""

    def __getitem__(self, rows: Tensor | list[int]) -> Self:
        return replace(self, documents=torch.tensor(self.documents)[rows].tolist())


def allow_packing(backbone: PreTrainedModel) -> None:
    config = backbone.config
    drops_layers = getattr(config, "encoder_layerdrop", 0) or getattr(config, "decoder_layerdrop", 0)
    if config.model_type not in PACKED_FAMILIES or drops_layers:
        return
    for part in (backbone, backbone.get_encoder(), backbone.get_decoder()):  # Each part of a T5 has its own config.
        part.set_attn_implementation(_NAME)
        part.has_packed_attention = True
    if config.model_type in ABSOLUTE_POSITIONS:
        for part in (backbone.get_encoder(), backbone.get_decoder()):
            part.layers[0].register_forward_pre_hook(_drop_padding, with_kwargs=True)


def takes_boolean_mask(part: nn.Module) -> bool:
    return getattr(part, "has_packed_attention", False)


def packs(part: Any) -> bool:
    """Return whether this encoder or decoder takes `segments`."""
    config = part.config
    is_packable = config.model_type in ABSOLUTE_POSITIONS or getattr(config, "is_decoder", False)
    return is_packable and takes_boolean_mask(part) and part.device.type == "cpu"


def _drop_padding(layer: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Pack the first layer's input from [B, S, D] to [1, N, D]. The positions have been added by then."""
    if (segments := options.get("segments")) is None or segments.packed_rows is None:
        return None
    real = torch.arange(inputs[0].shape[1]) < torch.tensor(segments.packed_rows)[:, None]
    return (inputs[0][real][None], *inputs[1:]), options


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, segments: Segments | None = None, **options: Any
) -> tuple[Tensor, None]:
    """Attend with queries [R, H, T, d] to packed keys and values [1, H, N, d], and return [R, T, H, d]."""
    if segments is None and len(key) < len(query):  # In `static.py`, a group of rows shares each source.
        grouped = query.transpose(1, 2).reshape(len(key), -1, *query.shape[1::2]).transpose(1, 2)
        read = scaled_dot_product_attention(grouped, key, value, mask, scale=options["scaling"])
        return read.transpose(1, 2).reshape(len(query), -1, *query.shape[1::2]), None
    if segments and segments.packed_rows and module.is_causal:
        return _causal(query, key, value, options, torch.tensor(segments.packed_rows)), None
    if segments is None or module.is_causal:
        if query.is_cpu and mask is None and not (module.is_causal and query.shape[2] > 1):
            return _unmasked(query, key, value, options, _SCORES_KEPT, options.get("position_bias")), None
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    parted = segments.contiguous.get(module) or [_by_source(tensor, segments.lengths) for tensor in (key, value)]
    if uses_onednn() and query.shape[2] == 1 and not torch.is_grad_enabled():  # Or oneDNN copies them at each step.
        parted = segments.contiguous[module] = [[part.contiguous() for part in parts] for parts in parted]
    keys, values = parted
    # Neighboring rows about one document, such as its beams, become one long row, so that its keys are read once.
    sizes = zip(segments.documents, segments.packed_rows or [query.shape[2]] * len(query), strict=True)
    runs = [(document, sum(size for _, size in rows)) for document, rows in groupby(sizes, itemgetter(0))]
    scores = query.shape[1] * sum(size * segments.lengths[at] for at, size in runs)
    kept = _CROSS_SCORES_KEPT if module.is_decoder and scores <= _CROSS_SCORES_KEPT else _SCORES_KEPT
    parts = _by_source(query.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2), [size for _, size in runs])
    found = [_unmasked(part, keys[at], values[at], options, kept) for part, (at, _) in zip(parts, runs, strict=True)]
    return torch.cat(found, 1).view(len(query), -1, *found[0].shape[2:]), None


def _causal(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any], lengths: Tensor) -> Tensor:
    """Attend within packed rows of these `lengths`, and return [1, N, H, d]. One padded call beats one for each row."""
    steps = torch.arange(int(lengths.max()))
    real = steps < lengths[:, None]
    places = real.flatten().cumsum(0).view_as(real) - 1
    later = query.new_full((len(steps), len(steps)), -torch.inf).triu(1)
    query, key, value = (spread(tensor, places) for tensor in (query, key, value))
    return _unmasked(query, key, value, options, _CROSS_SCORES_KEPT, later)[real][None]


def spread(packed: Tensor, places: Tensor) -> Tensor:
    """Gather packed keys or values [1, H, N, d] into padded rows [R, H, S, d]."""
    return packed[0].transpose(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape).transpose(1, 2)


def _unmasked(
    query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any], kept: int, bias: Tensor | None = None
) -> Tensor:
    """Attend without a mask, and return [R, T, H, d]. Two matmuls by oneDNN beat the fused kernel, which uses MKL."""
    rate = options["dropout"]
    scale = options["scaling"]
    large = torch.is_grad_enabled() and not rate and query[..., 0].numel() * key.shape[2] > kept
    if large or not uses_onednn():
        return scaled_dot_product_attention(query, key, value, bias, dropout_p=rate, scale=scale).transpose(1, 2)
    scores = (query * scale) @ key.mT
    weights = (scores if bias is None else scores + bias).softmax(-1)
    return (dropout(weights, rate, training=rate > 0) @ value).transpose(1, 2)


def _by_source(packed: Tensor, lengths: list[int]) -> list[Tensor]:
    """Split keys or values by source, in the projections' layout, so that their gradients need no further copy."""
    return [part.transpose(1, 2) for part in packed.transpose(1, 2).split(lengths, 1)]


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
