"""Fits a picker: ridge regression from a sentence's features to what it does for ROUGE against the reference."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from eros.data.examples import Example, Examples
from eros.data.picker import BUCKETS, FEATURES, USUAL_WORDS, Features, Picker, features, overlaps, sentences, word_codes
from eros.terminal import log
from eros_rewards.rouge import stems, tokens

MAX_ROWS = 2000
"""The features of 2,000 long papers take about half a gigabyte, and each process holds its own."""
RIDGE = 3.0
_WEIGHT_OF_A_ROW = 50.0
_ITERATIONS = 100
_CANDIDATES = 30


def fit_picker(examples: Examples | Sequence[Example], ratio: float) -> Picker:
    """It picks `ratio` times the words that references have, for a document of that length."""
    every = math.ceil(len(examples) / MAX_ROWS)
    parts = []
    labels = []
    weights = []
    lengths = []
    offset = 0
    used_by = np.zeros(BUCKETS)
    for example in islice(examples, 0, None, every):
        found = sentences(example.document)
        reference = example.summary or ""
        part = features(example.document, found)
        words = max(1, int(found.lengths.sum()))
        parts.append(part._replace(rows=part.rows + offset))
        texts = [example.document[start:end] for start, end in found.spans]
        shares = overlaps(found, reference)
        labels.append((shares + best_for_rouge(texts, shares, reference)) / 2)
        used_by[word_codes(reference)] += 1
        weights.append(_WEIGHT_OF_A_ROW * found.lengths / words)
        lengths.append((words / USUAL_WORDS, max(1, len(tokens(reference)))))
        offset += len(found.spans)
    matrix = Features(*map(np.concatenate, zip(*parts, strict=True)))
    usual, growth = _power_law(*np.log(lengths).T)
    # The Poisson rate at which that share of references would have the word.
    rates = (-np.log1p(-used_by / (len(parts) + 1)) / np.mean(lengths, 0)[1]).astype(np.float32)
    fitted = ridge(matrix, np.concatenate(labels), np.concatenate(weights))
    picker = Picker(fitted, ratio * usual, growth, word_rates=rates)
    log.info(
        f"The picker, fitted on {len(parts)} of {len(examples)} rows, keeps {picker.words:.0f} words of a document of "
        f"{USUAL_WORDS}, and {picker.words * 4**growth:.0f} of one of {4 * USUAL_WORDS}."
    )
    return picker


def best_for_rouge(texts: Sequence[str], shares: NDArray[np.float64], reference: str) -> NDArray[np.float64]:
    """1 for the sentences that a greedy search for ROUGE-1 + ROUGE-2 takes, among those with the highest `shares`."""

    def grams(text: str) -> Counter[object]:
        return Counter([*(words := stems(text)), *pairwise(words)])

    left = {at: grams(texts[at]) for at in np.argsort(-shares, kind="stable")[:_CANDIDATES]}
    unmatched = grams(reference)
    taken = np.zeros(len(texts))
    matched = 0
    size = max(1, unmatched.total())
    while left:
        then = {at: (matched + (own & unmatched).total(), size + own.total()) for at, own in left.items()}
        best = max(then, key=lambda at: then[at][0] / then[at][1])
        if then[best][0] / then[best][1] <= matched / size:
            break
        matched, size = then[best]
        taken[best] = 1
        unmatched -= left.pop(best)
    return taken


def ridge(matrix: Features, labels: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float32]:
    """The b that minimizes Σ weight·(x·b − label)² + λ·|b|². Each column is scaled to make that well conditioned."""
    scale = (np.bincount(matrix.columns, matrix.values**2 * weights[matrix.rows], FEATURES) + RIDGE) ** -0.5
    scaled = torch.zeros(FEATURES, dtype=torch.float64)

    def loss() -> float:
        found = scale * scaled.numpy()
        errors = matrix.times(found) - labels
        pull = np.bincount(matrix.columns, matrix.values * (weights * errors)[matrix.rows], FEATURES)
        scaled.grad = torch.from_numpy(2 * scale * (pull + RIDGE * found))
        return (weights * errors**2).sum() + RIDGE * (found**2).sum()

    torch.optim.LBFGS([scaled], max_iter=_ITERATIONS, tolerance_change=0, line_search_fn="strong_wolfe").step(loss)
    return (scale * scaled.numpy()).astype(np.float32)


def _power_law(documents: NDArray[np.float64], references: NDArray[np.float64]) -> tuple[float, float]:
    """From log lengths to the factor and the exponent, which stays near 0 where few rows or like lengths hide it."""
    centered = documents - documents.mean()
    growth = float(np.clip((centered * references).sum() / ((centered**2).sum() + 1), 0, 1))
    return math.exp(references.mean() - growth * documents.mean()), growth
