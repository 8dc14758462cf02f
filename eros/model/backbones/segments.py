"""On a CPU, BART, PEGASUS and T5's decoder read a batch's sources end to end: no padding, no copy for each sample.

Linear layers then run once on all real tokens, and only attention goes a document at a time. It is an attention
function registered with transformers, which acts as `sdpa` unless it is given `segments`. A GPU would spend more on
the many small calls than it saves.
"""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from eros.matmul import uses_onednn

_SCORES_KEPT = 2**20
"""Above this for one source, training takes the fused kernel, which keeps no scores for the backward pass."""
_CROSS_SCORES_KEPT = 2**26
"""Unless they are a decoder layer's, and no more than this for all sources. The fused kernel takes twice as long."""
_NAME = "eros_packed_sdpa"
PACKED_FAMILIES = ("bart", "pegasus", "t5")
_PACKED_ENCODERS = ("bart", "pegasus")
"""Those whose positions are added before the first layer. T5's are part of its self-attention."""


@dataclass(frozen=True)
class Segments:
    """How packed keys divide into sources, and which of them each row of the queries attends to."""

    lengths: list[int]
    documents: list[int] | None = None
    """None if the queries are the packed sources themselves."""
    contiguous: dict[Any, list[list[Tensor]]] = field(default_factory=dict, compare=False)
    """While decoding, each layer's keys and values by source."""

    def __getitem__(self, rows: Tensor | list[int]) -> Self:
        return replace(self, documents=torch.tensor(self.documents)[rows].tolist())


def allow_packing(backbone: PreTrainedModel) -> None:
    config = backbone.config
    drops_layers = getattr(config, "encoder_layerdrop", 0)
    if config.model_type not in PACKED_FAMILIES or drops_layers:
        return
    for part in (backbone, backbone.get_encoder(), backbone.get_decoder()):  # T5's each have a config of their own.
        part.set_attn_implementation(_NAME)
        part.has_packed_attention = True
    if config.model_type in _PACKED_ENCODERS:
        backbone.get_encoder().layers[0].register_forward_pre_hook(_drop_padding, with_kwargs=True)


def takes_boolean_mask(part: nn.Module) -> bool:
    return getattr(part, "has_packed_attention", False)


def packs(part: Any) -> bool:
    """Whether this encoder or decoder takes `segments`."""
    config = part.config
    able = config.model_type in _PACKED_ENCODERS or getattr(config, "is_decoder", False)
    return able and takes_boolean_mask(part) and part.device.type == "cpu"


def _drop_padding(layer: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The encoder has added its positions to padded rows [B, S, D]. Its layers get [1, N, D]."""
    if (segments := options.get("segments")) is None:
        return None
    real = torch.arange(inputs[0].shape[1]) < torch.tensor(segments.lengths)[:, None]
    return (inputs[0][real][None], *inputs[1:]), options


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, segments: Segments | None = None, **options: Any
) -> tuple[Tensor, None]:
    """From queries [R, H, T, d] and packed keys and values [1, H, N, d] to [R, T, H, d]."""
    if segments is None and len(key) < len(query):  # A group of rows for each source, as `static.py` has them.
        grouped = query.transpose(1, 2).reshape(len(key), -1, *query.shape[1::2]).transpose(1, 2)
        read = scaled_dot_product_attention(grouped, key, value, mask, scale=options["scaling"])
        return read.transpose(1, 2).reshape(len(query), -1, *query.shape[1::2]), None
    if segments is None or module.is_causal:
        if query.is_cpu and mask is None and not (module.is_causal and query.shape[2] > 1):
            return _unmasked(query, key, value, options, _SCORES_KEPT, options.get("position_bias")), None
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    parted = segments.contiguous.get(module) or [_by_source(tensor, segments.lengths) for tensor in (key, value)]
    if uses_onednn() and query.shape[2] == 1 and not torch.is_grad_enabled():  # Or it copies them at every step.
        parted = segments.contiguous[module] = [[part.contiguous() for part in parts] for parts in parted]
    keys, values = parted
    scores = query[0, ..., 0].numel() * sum(segments.lengths[at] for at in segments.documents or ())
    kept = _CROSS_SCORES_KEPT if 0 < scores <= _CROSS_SCORES_KEPT else _SCORES_KEPT

    def attend(queries: Tensor, document: int) -> Tensor:
        return _unmasked(queries, keys[document], values[document], options, kept)

    if segments.documents is None:
        return torch.cat([attend(part, at) for at, part in enumerate(_by_source(query, segments.lengths))], 1), None
    # Neighboring rows about one document, such as its beams, go as one long row, and its keys are read once.
    runs = [(document, len(list(rows))) for document, rows in groupby(segments.documents)]
    parts = query.transpose(1, 2).split([count for _, count in runs])
    found = [attend(part.flatten(0, 1)[None].transpose(1, 2), at) for part, (at, _) in zip(parts, runs, strict=True)]
    return torch.cat(found, 1).view(len(query), -1, *found[0].shape[2:]), None


def _unmasked(
    query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any], kept: int, bias: Tensor | None = None
) -> Tensor:
    """From [R, H, T, d] to [R, T, H, d]. The fused kernel stays with MKL, where two matmuls by oneDNN are faster."""
    rate = options["dropout"]
    scale = options["scaling"]
    large = torch.is_grad_enabled() and not rate and query[..., 0].numel() * key.shape[2] > kept
    if large or not uses_onednn():
        return scaled_dot_product_attention(query, key, value, bias, dropout_p=rate, scale=scale).transpose(1, 2)
    scores = (query * scale) @ key.mT
    return (
        dropout((scores if bias is None else scores + bias).softmax(-1), rate, training=rate > 0) @ value
    ).transpose(1, 2)


def _by_source(packed: Tensor, lengths: list[int]) -> list[Tensor]:
    """Split in the layout of the projections, so that the gradients are joined in it and need no further copy."""
    return [part.transpose(1, 2) for part in packed.transpose(1, 2).split(lengths, 1)]


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
