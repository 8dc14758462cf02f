"""Which of its reference's facts a summary has. A fact is a content word, affirmed or denied."""

from collections.abc import Iterator
from functools import lru_cache

from eros_extraction.phrases import NEGATIONS
from eros_extraction.sentences import lines_and_sentences
from eros_rewards.checks.coverage import function_words
from eros_rewards.rouge import stems

Fact = tuple[str, bool]
"""A stem, and whether it is denied."""

_DENYING = frozenset(stems(" ".join(NEGATIONS) + " neither none denies negative"))
_TURNING = frozenset(stems("but however although though"))


def _facts(text: str) -> Iterator[Fact]:
    """A negation reaches to the end of its clause, as in NegEx (Chapman et al., 2001)."""
    for start, end in lines_and_sentences(text):
        for clause in text[start:end].split(";"):
            denied = False
            for stem in stems(clause):
                if stem in _DENYING or stem in _TURNING:
                    denied = stem in _DENYING
                elif stem not in function_words():
                    yield stem, denied


@lru_cache(maxsize=256)
def reference_facts(reference: str, source: str) -> frozenset[Fact]:
    """Those whose word the source lacks are not wanted."""
    known = set(stems(source))
    return frozenset(fact for fact in _facts(reference) if fact[0] in known)


def fact_recall(summary: str, reference: str, source: str) -> float | None:
    wanted = reference_facts(reference, source)
    return len(wanted.intersection(_facts(summary))) / len(wanted) if wanted else None
