"""On a CPU, the commands of both stages freeze a wide encoder unasked. A program gets what it asks for."""

from pathlib import Path
from typing import Any

from eros.data.run_options import run_options
from eros.model.spancopy import SpanCopyModel
from eros.terminal import log

MIN_WIDTH = 768
"""That of bart-base. A narrower model is quick to train whole, and has not been measured frozen."""


def leave_encoder_open(args: Any, checkpoint: Path | None) -> None:
    """Let `settle_encoder` choose. A resumed run keeps its own."""
    if not args.FREEZES_ON_A_CPU or args.is_set("freeze_encoder"):
        return
    if checkpoint:
        args.freeze_encoder = bool(run_options(checkpoint).get("freeze_encoder"))
    elif args.device.type == "cpu" and not args.use_peft:
        args.freeze_encoder = None


def settle_encoder(args: Any, model: SpanCopyModel) -> None:
    if args.freeze_encoder is None:
        args.freeze_encoder = not model.backbone.is_chat and model.backbone.decoder_config.hidden_size >= MIN_WIDTH
        args.fill_learning_rates()
        if args.freeze_encoder:
            log.info("This is a CPU, so the encoder is frozen. --freeze_encoder false trains it too, more slowly.")
