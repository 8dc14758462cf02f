"""The check of a summary's length, and of whether it is whole."""

from collections.abc import Sequence
from dataclasses import dataclass

from eros_extraction.entity import Entity
from eros_extraction.sentences import has_final_stop
from eros_rewards.checks.finding import Finding
from eros_rewards.rouge import tokens

EMPTY = "empty summary"
UNFINISHED = "unfinished sentence"


def conciseness_score(length: int, target: int) -> float:
    """1 − |len(G) − len(R)| / max(len(G), len(R))."""
    return 1 - abs(length - target) / max(length, target, 1)


@dataclass(frozen=True)
class LengthCheck:
    """Finds a summary that is empty, or that stops in mid-sentence. Missing `target_words` only lowers the score."""

    target_words: int = 0

    def __call__(self, summary: str, entities: Sequence[Entity] = ()) -> list[Finding]:
        faults = {EMPTY: not summary.strip(), UNFINISHED: not has_final_stop(summary)}
        return [Finding(kind, "", len(summary), len(summary)) for kind, found in faults.items() if found]

    def score(self, summary: str) -> float:
        return conciseness_score(len(tokens(summary)), self.target_words)
