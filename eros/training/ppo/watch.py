"""Warns when a PPO run goes wrong in one of the two usual ways."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from statistics import fmean

from eros.terminal import log

KL_PER_ACTION = 0.5
ENTITY_SHARE = 0.5
_WINDOW = 3


class Watch:
    """Reads the logged steps. Each warning is given once."""

    def __init__(self) -> None:
        self.warned: set[str] = set()

    def check(self, history: Sequence[Mapping[str, float]]) -> None:
        early, recent = _first_steps(history), _first_steps(reversed(history))
        step = recent[0]["step"]
        kl, actions = (fmean(logs[name] for logs in recent) for name in ("objective/kl", "completions/mean_length"))
        if kl > KL_PER_ACTION * actions:
            self._warn(
                "kl",
                f"step {step}: KL is running away, at {kl:.1f} a summary and {kl / actions:.2f} an action. "
                "Read samples.jsonl; raise kl_coef, set target_kl or lower learning_rate.",
            )
        first, now = (fmean(logs["completions/entities"] for logs in part) for part in (early, recent))
        if first >= 0.5 and now < ENTITY_SHARE * first:
            self._warn(
                "entities",
                f"step {step}: entities are vanishing, from {first:.1f} a summary to {now:.1f}. "
                "Give the entity reward more weight, or lower entity_beta.",
            )

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self.warned:
            self.warned.add(kind)
            log.warning(message)


def _first_steps(history: Iterable[Mapping[str, float]]) -> list[Mapping[str, float]]:
    return list(islice((logs for logs in history if "objective/kl" in logs), _WINDOW))
