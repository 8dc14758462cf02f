"""Chooses how a CPU multiplies matrices. Only commands choose the library, since that affects the whole process."""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_ONEDNN: Any = torch.backends.mkldnn
_FEW_ROWS = 192


def choose_matmul_backend() -> None:
    """Switch to oneDNN on AMD's CPUs, where it is up to twice as fast as MKL, which leaves AVX-512 unused there.

    torch hands fp32 matmuls to oneDNN only with AVX-512, and only when allowed to round them to bf16, which oneDNN does
    only with Intel's AMX. A trial confirms that nothing is rounded.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN builds a graph for each new shape, and our shapes vary.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "128")  # oneDNN would keep kernels for 1,024 shapes, in a gigabyte or more.
    cpu = torch.cpu.get_capabilities()
    setting = _ONEDNN.matmul
    if not _is_amd() or not cpu.get("avx512_bw") or cpu.get("amx_bf16") or torch.accelerator.is_available():
        return
    before = setting.fp32_precision
    setting.fp32_precision = "bf16"
    if not matmul_is_exact():
        setting.fp32_precision = before


def uses_onednn() -> bool:
    return _ONEDNN.matmul.fp32_precision == "bf16"


def uses_mkl_on_amd() -> bool:
    return _is_amd() and torch.backends.mkl.is_available() and not uses_onednn()


def _is_amd() -> bool:
    return "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))


def weights_first(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Apply the layer, to a few rows as (W xᵀ)ᵀ. On AMD's CPUs, MKL takes up to three times as long for x Wᵀ."""
    if not 1 < inputs.numel() // layer.in_features <= _FEW_ROWS:
        return linear(inputs, layer.weight, layer.bias)
    outputs = (layer.weight @ inputs.reshape(-1, layer.in_features).T).T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs.add_(layer.bias)


def matmul_is_exact() -> bool:
    """Return whether a matmul with the identity keeps all the digits of fp32."""
    matrix = torch.linspace(1, 2, 256**2).view(256, 256)
    return torch.equal(matrix @ torch.eye(256), matrix)
