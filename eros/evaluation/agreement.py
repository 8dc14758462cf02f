"""A checker against people's labels. Shares run from 0 to 1."""

from collections.abc import Sequence

import numpy as np

from eros.data.labeled_summaries import LabeledSummary, pairs_of
from eros.evaluation.metrics import Scores, mean

_THRESHOLDS = 1 / (1 + np.exp(-np.arange(-6, 6.01, 0.25)))
_SMOOTHING = 5


def agreement(rows: Sequence[LabeledSummary], scores: Sequence[float], passed: Sequence[bool]) -> Scores:
    """A figure that needs both true and false summaries is None without them."""
    true, false = ([at for at, row in enumerate(rows) if row.faithful is wanted] for wanted in (True, False))
    true_passed, false_caught = mean(passed[at] for at in true), mean(not passed[at] for at in false)
    both = true_passed is not None and false_caught is not None
    ranked = np.sort([scores[at] for at in false])
    below = sum(np.searchsorted(ranked, [scores[at] for at in true], side).sum() for side in ("left", "right")) / 2
    figures: Scores = {
        "rows": len(rows),
        "balanced_accuracy": mean([true_passed, false_caught]) if both else None,
        "auc": float(below) / (len(true) * len(false)) if both else None,
        "false_caught": false_caught,
        "true_passed": true_passed,
    }
    if pairs := pairs_of(rows):
        figures["pairs_ranked"] = mean(scores[better] > scores[worse] for better, worse in pairs)
        figures["pairs_tied"] = mean(scores[better] == scores[worse] for better, worse in pairs)
    return figures


def calibrated_threshold(rows: Sequence[LabeledSummary], scores: Sequence[float]) -> float:
    """That of the best balanced accuracy, smoothed, since a few hundred rows make a jagged curve."""
    true, passed = np.array([bool(row.faithful) for row in rows]), np.array(scores) >= _THRESHOLDS[:, None]
    accuracy = passed[:, true].mean(1) - passed[:, ~true].mean(1)
    smooth = np.convolve(np.pad(accuracy, _SMOOTHING // 2, "edge"), np.ones(_SMOOTHING), "valid")
    best = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    return float(_THRESHOLDS[best[len(best) // 2]])
