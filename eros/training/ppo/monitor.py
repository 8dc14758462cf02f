"""What is logged of a step's samples, and warnings when a run goes wrong in one of the usual ways."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from eros.data.preparation import Prepared, Truncation
from eros.evaluation.metrics import Scores, mean, means
from eros.terminal import log
from eros.training.ppo.scores import penalized, varied_groups
from eros.training.rewards import RewardTask
from eros.training.summarizer import SHOWN as SHOWN_OF_SUMMARIES
from eros.training.summarizer import Sample
from eros_extraction.support import distinct
from eros_rewards.defaults import GUARDS

_SHOWN_OF_STEPS = ("objective/scores", "objective/kl", "completions/entities", "completions/mean_length")
SHOWN = (*_SHOWN_OF_STEPS, "eval_reward", *SHOWN_OF_SUMMARIES, "rewards/*")
KL_PER_ACTION = 1.0
"""Runs with the default rewards reach 0.7."""
ENTITY_SHARE = 0.5
SAMPLES_TO_VARY = 64
_WINDOW = 3


class PPOMonitor(TrainerCallback):
    """Each warning is given once."""

    def __init__(self, task: RewardTask) -> None:
        self.task = task
        self.warned: set[str] = set()
        self.constant_rewards = ConstantRewards()
        self.cuts = Truncation.of_documents(task.model.reading)
        """Of the rows that were prepared on demand."""
        self.unwritten: Sequence[Sample] = ()

    def sample_logs(
        self, documents: Sequence[Prepared], samples: Sequence[Sample], metrics: Sequence[Scores]
    ) -> Scores:
        """Of one step, over all ranks. `metrics` are what plugins gave to `log_metric`."""
        args = self.task.args
        self.unwritten = samples
        self.constant_rewards.add(self.task.reward_names, [sample.columns for sample in samples])
        if self.task.is_lazy:
            self._count_cuts(documents)
        logs = means(metrics) | {name: mean(s.columns[name] for s in samples) for name in self.task.reward_names}
        if (group := args.num_generations) > 1:
            logs["frac_reward_zero_std"] = 1 - varied_groups(penalized(samples, args), group).float().mean().item()
        return logs | {
            "objective/scores": mean(sample.columns["reward"] for sample in samples),
            "completions/clipped_ratio": mean(sample.summary.truncated for sample in samples),
            "completions/entities": mean(len(distinct(sample.summary.entities)) for sample in samples),
            "completions/empty": mean(not sample.summary for sample in samples),
        }

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "completions/entities" in kwargs["logs"]:
            self.task.add_samples(state, "train", self.unwritten)
            self.check(state.log_history)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.cuts.report()

    def _count_cuts(self, documents: Sequence[Prepared]) -> None:
        """The first is reported at once."""
        earlier = self.cuts.cut
        for row in documents:
            self.cuts.count(row.example.origin, row.source.tokens_cut, row.source.mentions_cut)
        if not earlier:
            self.cuts.report()

    def check(self, history: Sequence[Mapping[str, float]]) -> None:
        early = _first_steps(history)
        recent = _first_steps(reversed(history))
        step = recent[0]["step"]
        actions = fmean(logs.get("completions/mean_length", 0) for logs in recent)
        kl = fmean(logs.get("objective/kl", 0) for logs in recent)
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

    def __init__(self) -> None:
        self.values = defaultdict[str, set[float | None]](set)
        self.count = 0

    def add(self, names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
        if self.count >= SAMPLES_TO_VARY:
            return
        self.count += len(rows)
        for name in names:
            self.values[name].update(row[name] for row in rows)
            if self.count >= SAMPLES_TO_VARY and len(self.values[name]) == 1 and not self._guards(name):
                log.warning(
                    f"{name} was {self.values[name].pop()} for all {self.count} samples so far, so it has taught "
                    "nothing. That is well for a guard; mend any other reward."
                )

    def _guards(self, name: str) -> bool:
        return name.removeprefix("rewards/") in GUARDS and self.values[name] == {0}


def _first_steps(history: Iterable[Mapping[str, float]]) -> list[Mapping[str, float]]:
    return list(islice((logs for logs in history if "completions/entities" in logs), _WINDOW))
