"""Speeds up a CPU's passes through the embedding table, which is a quarter of bart-base."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import PreTrainedModel

_FEW_ROWS = range(4, 33)


def output_logits(layer: nn.Linear, hidden: Tensor) -> Tensor:
    """Return `layer(hidden)` for states [N, D]. For a decoding step's few rows, oneDNN can take half of MKL's time."""
    is_fp32_on_cpu = hidden.is_cpu and hidden.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not is_fp32_on_cpu or torch.compiler.is_compiling():
        return layer(hidden)
    if not torch.is_grad_enabled() and len(hidden) in _FEW_ROWS and torch.backends.mkldnn.is_available():
        return linear(hidden.to_mkldnn(), layer.weight, layer.bias).to_dense()
    if torch.is_grad_enabled() and layer.weight.requires_grad and layer.bias is None:
        return _Logits.apply(hidden, layer.weight)
    return layer(hidden)


class _Logits(torch.autograd.Function):
    """Avoids a copy of the table. torch's own gradient is a view, which autograd copies to add the look-ups' to it."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, table: Tensor) -> Tensor:
        context.save_for_backward(hidden, table)
        return linear(hidden, table)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        hidden, table = context.saved_tensors
        return gradient @ table, gradient.T @ hidden


@contextmanager
def sparse_lookups(backbone: PreTrainedModel) -> Iterator[None]:
    """Give the embedding look-ups sparse gradients, since each would otherwise fill a table with zeros.

    Use this only in a pass through the output layer too. That layer shares the table, so the total gradient is dense.
    """
    table = backbone.get_output_embeddings().weight
    parts = (backbone.get_encoder(), backbone.get_decoder()) if backbone.config.is_encoder_decoder else ()
    lookups = [part.embed_tokens for part in parts]
    shared = [lookup for lookup in lookups if lookup.weight is table and table.is_cpu and not lookup.sparse]
    for lookup in shared:
        lookup.sparse = True
    try:
        yield
    finally:
        for lookup in shared:
            lookup.sparse = False
