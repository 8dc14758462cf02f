"""Groups inputs of similar length into batches, so that little is spent on padding."""

import math
from collections.abc import Sequence

import numpy as np


def batches_by_length(
    lengths: Sequence[int], *, max_tokens: float = math.inf, max_rows: float = math.inf, min_fill: float = 0.0
) -> list[list[int]]:
    """Return the indices of the inputs in batches, longest first. Inputs of equal length keep their order.

    Args:
        lengths: The length of each input.
        max_tokens: The most tokens in a batch, padding included. A longer input gets a batch to itself.
        max_rows: The most inputs in a batch.
        min_fill: An input joins a batch only if its length is at least this share of the batch's longest.
    """
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batches:
            rows = len(batches[-1]) + 1
            longest = lengths[batches[-1][0]]
            if rows <= max_rows and rows * longest <= max_tokens and lengths[index] >= min_fill * longest:
                batches[-1].append(index)
                continue
        batches.append([index])
    return batches


def typical_by_length(lengths: Sequence[int], count: int) -> list[int]:
    """Return the indices of `count` inputs that stand for all: of each equal share by length, the nearest its mean."""
    sizes = np.asarray(lengths)
    shares = np.array_split(sizes.argsort(stable=True), min(count, len(sizes)))
    return [int(share[abs(sizes[share] - sizes[share].mean()).argmin()]) for share in shares]
