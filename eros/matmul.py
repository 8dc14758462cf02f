"""Chooses the libraries that do the arithmetic. Only commands call this, since it affects the whole process."""

import os
from typing import Any

import torch

_ONEDNN: Any = torch.backends.mkldnn


def choose_matmul_backend() -> None:
    """Switch to oneDNN on AMD's CPUs, where it is up to twice as fast as MKL, which leaves AVX-512 unused there.

    torch hands fp32 matmuls to oneDNN only when allowed to round them to bf16, which oneDNN does only with Intel's
    AMX. A trial confirms that nothing is rounded.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN builds a graph for each new shape, and our shapes vary.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "128")  # oneDNN would keep kernels for 1,024 shapes, in a gigabyte or more.
    cpu = torch.cpu.get_capabilities()
    setting = _ONEDNN.matmul
    if "AMD" not in str(cpu.get("cpu_name")) or cpu.get("amx_bf16") or torch.accelerator.is_available():
        return
    before = setting.fp32_precision
    setting.fp32_precision = "bf16"
    if not matmul_is_exact():
        setting.fp32_precision = before


def uses_onednn() -> bool:
    return _ONEDNN.matmul.fp32_precision == "bf16"


def matmul_is_exact() -> bool:
    """Return whether a matmul with the identity keeps all the digits of fp32."""
    matrix = torch.linspace(1, 2, 256**2).view(256, 256)
    return torch.equal(matrix @ torch.eye(256), matrix)
