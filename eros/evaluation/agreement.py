"""Rates a checker against people's labels. Shares run from 0 to 1."""

from collections.abc import Sequence

import numpy as np

from eros.data.labeled_summaries import LabeledSummary, pairs_of
from eros.evaluation.metrics import Scores, mean


def agreement(rows: Sequence[LabeledSummary], scores: Sequence[float], passed: Sequence[bool]) -> Scores:
    """Compare a checker's verdicts and scores with the labels. A figure that needs a missing class is None."""
    true, false = ([at for at, row in enumerate(rows) if row.faithful is wanted] for wanted in (True, False))
    true_passed = mean(passed[at] for at in true)
    false_caught = mean(not passed[at] for at in false)
    both = true_passed is not None and false_caught is not None
    ranked = np.sort([scores[at] for at in false])
    # This counts the pairs in which the true summary scores higher, and a tie as half.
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
