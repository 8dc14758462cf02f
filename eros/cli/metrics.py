"""Loads the further scores of `eros evaluate` and `eros compare`: `--metrics`, `--rewards` and a run's rewards."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eros.data.examples import Example
from eros.data.run_options import run_options
from eros.data.trust import is_trusted_reward
from eros.evaluation.fitted_rewards import fit_rewards
from eros.evaluation.systems import OTHER_FIELDS, SCORE_NAMES
from eros.terminal import log
from eros_extraction.errors import ErosError
from eros_rewards.plugin import Reward, listed, load_rewards


def load_metrics(specs: Sequence[str]) -> list[Reward]:
    metrics = load_rewards(specs) if specs else []
    for metric in metrics:
        if metric.name in (*SCORE_NAMES, *OTHER_FIELDS):
            raise ErosError(f"--metrics: eros reports {metric.name} itself. Give your function another name.")
        if metric.weight != 1:
            raise ErosError(f"--metrics: {metric.name} has a weight, which only rewards take. Leave it out.")
    return metrics


def require_references(metrics: Sequence[Reward], examples: Sequence[Example], source: str) -> None:
    if needing := [metric.name for metric in metrics if metric.needs_references and examples[0].summary is None]:
        raise ErosError(f"{needing[0]} needs references, and {source} has none. Give --summary_column.")


def rewards_to_compare(
    given: Sequence[str], runs: Sequence[str], examples: Sequence[Example], device: str | None
) -> list[Reward]:
    """Load the `given` rewards, or else the runs' own. A run's reward that cannot be used is skipped with a warning."""
    rewards = load_rewards(given, device=device) if given else []
    loaded: list[tuple[Any, float]] = []
    for run in () if given else runs:
        try:
            options = run_options(Path(run))
        except ErosError as error:
            log.warning(f"{run}: its rewards are not scored. {error}")
            continue
        beta = options.get("entity_beta", 0.2)
        for spec in listed(options.get("rewards")):
            if (spec, beta) in loaded:
                continue
            try:
                reward = _stored_reward(spec, beta, examples, device)
                loaded.append((spec, beta))
                if all(reward.name != other.name for other in rewards):
                    rewards.append(reward)
            except ErosError as error:
                log.warning(f"{run}: its reward {spec} is not scored. {error}")
    fit_rewards(rewards, examples)
    return [replace(reward, name=f"rewards/{reward.name}") for reward in rewards]


def _stored_reward(spec: Any, entity_beta: float, examples: Sequence[Example], device: str | None) -> Reward:
    if not is_trusted_reward(spec):
        raise ErosError("eros runs no code that a model names unless you trained with it here. Give --rewards.")
    [reward] = load_rewards([spec], entity_beta, device)
    require_references([reward], examples, "the data")
    offered = {"id", "prompts", "completions", "references", "log_metric", "log_extra", *examples[0].row}
    if lacking := {name for name in reward.required - offered if not name.endswith("_entities")}:
        raise ErosError(f"It needs the argument {min(lacking)}.")
    return reward
