"""When a run takes bf16 without being told to. Only commands choose, so that a program gets what `Trainer` gives."""

from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig

from eros.terminal import log
from eros.training.records import stored_option
from eros_extraction.pretrained import fastest_dtype

MIN_WIDTH = 768
"""The width of bart-base and flan-t5-base. Narrower models have not been timed in bf16."""


def leave_open(args: Any, checkpoint: Path | None) -> None:
    """On a CPU, where no precision was named, let `settled` choose. A resumed run keeps its own."""
    named = args.is_set("bf16") or args.is_set("bf16_if_supported") or args.mixed_precision != "no"
    if args.device.type == "cpu" and not named:
        args.bf16_if_supported = bool(stored_option(checkpoint, "bf16_if_supported")) if checkpoint else None


def settled(args: Any, asked: str, config: PreTrainedConfig) -> str:
    """The run's mixed precision, once its model is known. `args` then says what was chosen."""
    native = asked == "no" and fastest_dtype(args.device) == torch.bfloat16
    if args.bf16_if_supported is None:
        args.bf16_if_supported = native and config.get_text_config(decoder=True).hidden_size >= MIN_WIDTH
        if args.bf16_if_supported:
            log.info("This processor has bf16, so training uses it. --bf16 false keeps to fp32.")
    return "bf16" if native and args.bf16_if_supported else asked
