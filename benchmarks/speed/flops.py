"""Count the operations in a BART's necessary matmuls, and compare a time with the machine's best rate."""

from typing import Any, NamedTuple

import torch

from benchmarks.speed.timing import Figures, timed


class Flops(NamedTuple):
    """Holds the operations of each part in one forward pass, without padding."""

    encoder: int
    keys: int
    """These project the source's states to cross-attention keys and values."""
    decoder: int
    logits: int


def bart_flops(config: Any, source: int, target: int, summaries: int = 1) -> Flops:
    """Count a pass over a source of `source` tokens, with some `summaries` of `target` tokens each."""
    width = config.d_model
    encoder = source * width * (8 * width + 4 * config.encoder_ffn_dim + 4 * source)
    decoder = summaries * target * width * (12 * width + 4 * config.decoder_ffn_dim + 4 * (source + target))
    return Flops(
        config.encoder_layers * encoder,
        config.decoder_layers * 4 * source * width**2,
        config.decoder_layers * decoder,
        2 * summaries * target * width * config.vocab_size,
    )


def side_by_side(other: float, eros: float, flops: float) -> Figures:
    """Return the speed-up, and the share of each side's seconds that `flops` would take at the machine's best rate."""
    left, right, out = torch.randn(3, 2048, 2048)
    rate = 2 * 2048**3 / min(timed(torch.mm, left, right, out=out)[1] for _ in range(10))
    seconds = {"other": other, "eros": eros}
    shares = {side: flops / rate / taken for side, taken in seconds.items()}
    return {"speedup": other / eros, "seconds": seconds, "matmul_share": shares, "matmul_gflops": rate / 1e9}
