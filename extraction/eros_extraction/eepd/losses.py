"""Computes EEPD's three losses. `classes` [N] holds each span's class, which is `NONE` for most spans."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from eros_extraction.eepd.model import NONE

TEMPERATURE = 0.1


def label_loss(logits: Tensor, classes: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the cross-entropy over the labels and "none", summed over the spans."""
    return cross_entropy(logits, classes, weights, reduction="sum")


def class_weights(counts: Tensor, power: float) -> Tensor:
    """Turn label counts [C] into weights [1 + C]: 1 for "none", and count^−power, scaled to average 1 over entities."""
    weights = counts**-power
    return torch.cat([weights.new_ones(1), weights * counts.sum() / (weights * counts).sum()])


def binary_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Return the binary cross-entropy of whether each span is an entity, summed over the spans."""
    return binary_cross_entropy_with_logits(logits, (classes != NONE).float(), reduction="sum")


def contrastive_loss(vectors: Tensor, classes: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """Return the supervised contrastive loss, which draws entities of one label together, summed over the entities.

    An entity's term is the mean, over the other entities of its label, of −log softmax(cosine / temperature) among all
    other entities. An entity that is alone in its label adds nothing.
    """
    vectors = normalize(vectors[classes != NONE], dim=1)
    classes = classes[classes != NONE]
    itself = torch.eye(len(classes), dtype=torch.bool, device=classes.device)
    log_shares = (vectors @ vectors.T / temperature).masked_fill(itself, -1e9).log_softmax(1)
    alike = (classes[:, None] == classes) & ~itself
    return -((log_shares * alike).sum(1) / alike.sum(1).clamp(min=1)).sum()
