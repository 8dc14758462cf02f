"""Scores a summary's length, and checks that the summary is finished."""

from collections.abc import Sequence

from eros_extraction.entity import Entity
from eros_extraction.sentences import has_final_stop
from eros_rewards.checks.finding import Finding

EMPTY = "empty summary"
UNFINISHED = "unfinished sentence"


def conciseness_score(length: int, target: int) -> float:
    """Return 1 − |length − target| / max(length, target)."""
    return 1 - abs(length - target) / max(length, target, 1)


class LengthCheck:
    """Finds a summary that is empty, or that stops in mid-sentence."""

    def __call__(self, summary: str, entities: Sequence[Entity] = ()) -> list[Finding]:
        faults = {EMPTY: not summary.strip(), UNFINISHED: not has_final_stop(summary)}
        return [Finding(kind, "", len(summary), len(summary)) for kind, found in faults.items() if found]
