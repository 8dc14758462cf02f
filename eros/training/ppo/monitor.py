"""Warns when a PPO run goes wrong in one of the usual ways."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from eros.terminal import log
from eros.training.callbacks import best_metric_name
from eros.training.config import RunConfig

KL_PER_ACTION = 0.5
ENTITY_SHARE = 0.5
SAMPLES_TO_VARY = 64
_WINDOW = 3


class PPOMonitor(TrainerCallback):
    """Reads the logged steps. Each warning is given once."""

    def __init__(self) -> None:
        self.warned: set[str] = set()

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "completions/entities" in kwargs["logs"]:
            self.check(state.log_history)

    def check(self, history: Sequence[Mapping[str, float]]) -> None:
        early, recent = _first_steps(history), _first_steps(reversed(history))
        step = recent[0]["step"]
        kl, actions = (
            fmean(logs.get(name, 0) for logs in recent) for name in ("objective/kl", "completions/mean_length")
        )
        if kl > KL_PER_ACTION * actions:
            self._warn(
                "kl",
                f"step {step}: KL is running away, at {kl:.1f} per summary and {kl / actions:.2f} per action. "
                "Read samples.jsonl; raise kl_coef, set target_kl or lower learning_rate.",
            )
        first, now = (fmean(logs["completions/entities"] for logs in part) for part in (early, recent))
        if first >= 0.5 and now < ENTITY_SHARE * first:
            self._warn(
                "entities",
                f"step {step}: entities are vanishing, from {first:.1f} per summary to {now:.1f}. "
                "Give the entity reward more weight, or lower entity_beta.",
            )
        if len(recent) == _WINDOW and (cut := fmean(logs.get("completions/clipped_ratio", 0) for logs in recent)) > 0.5:
            self._warn(
                "length",
                f"step {step}: {cut:.0%} of the rollouts hit the length limit. Raise max_target_length, or "
                "missing_eos_penalty if they should be shorter.",
            )

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self.warned:
            self.warned.add(kind)
            log.warning(message)


class ConstantRewards:
    """Warns once of each reward that has one value for all of a run's first samples."""

    def __init__(self, names: Sequence[str]) -> None:
        self.values: dict[str, set[float | None]] = {name: set() for name in names}
        self.count = 0

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self.count += len(rows)
        for name, values in self.values.items():
            values.update(row[name] for row in rows)
        if self.count >= SAMPLES_TO_VARY:
            for name in (name for name, values in self.values.items() if len(values) == 1):
                log.warning(
                    f"{name} was {self.values[name].pop()} for all {self.count} samples so far, so it has taught "
                    "nothing. That is well for a guard; mend any other reward."
                )
            self.values = {}


def compare_with_start(args: RunConfig, start: Mapping[str, float], saved: Mapping[str, float]) -> None:
    """From the validations of the starting model and of the saved one."""
    if (name := best_metric_name(args)) in start and name in saved:
        worse = saved[name] < start[name] if args.greater_is_better else saved[name] > start[name]
        change = f"{name} went from {start[name]:.4g} to {saved[name]:.4g}"
        (log.warning if worse else log.info)(change + (": the starting model is better." if worse else "."))


def _first_steps(history: Iterable[Mapping[str, float]]) -> list[Mapping[str, float]]:
    return list(islice((logs for logs in history if "completions/entities" in logs), _WINDOW))
