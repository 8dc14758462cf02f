"""A run's precision. Only commands take bf16 unasked, so that a program gets what `Trainer` gives."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig

from eros.data.run_options import run_options
from eros.terminal import log
from eros_extraction.pretrained import fastest_dtype

MIN_WIDTH = 768
"""The width of bart-base and flan-t5-base. Narrower models have not been timed in bf16."""


def leave_open(args: Any, checkpoint: Path | None) -> None:
    """On a CPU, where no precision was named, let `settle_precision` choose. A resumed run keeps its own."""
    named = args.is_set("bf16") or args.is_set("bf16_if_supported") or args.mixed_precision != "no"
    if args.device.type == "cpu" and not named:
        args.bf16_if_supported = bool(run_options(checkpoint).get("bf16_if_supported")) if checkpoint else None


def settle_precision(args: Any, config: PreTrainedConfig) -> None:
    """Set `args.mixed_precision`, once the model is known."""
    if args.mixed_precision == "fp16" and args.device.type == "cpu":
        log.warning("Accelerate has no fp16 on a CPU, so this run is in fp32. Try --bf16.")
        args.mixed_precision = "no"
        args.bf16_if_supported = False
    native = args.mixed_precision == "no" and fastest_dtype(args.device) == torch.bfloat16
    if args.bf16_if_supported is None:
        args.bf16_if_supported = native and config.get_text_config(decoder=True).hidden_size >= MIN_WIDTH
        if args.bf16_if_supported:
            log.info("This processor has bf16, so training uses it. --bf16 false keeps to fp32.")
    if native and args.bf16_if_supported:
        args.mixed_precision = "bf16"


def autocast(args: Any) -> AbstractContextManager[Any]:
    """For generation and scoring, which do not go through the model that Accelerate has wrapped."""
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(args.mixed_precision)
    return torch.autocast(args.device.type, dtype) if dtype else nullcontext()
