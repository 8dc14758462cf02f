"""Fits the options of built-in rewards to the data."""

from collections.abc import Iterable, Sequence
from itertools import islice

from eros.data.examples import Example
from eros.terminal import log
from eros_rewards.builtin import DensityGuard
from eros_rewards.checks.density import fitted_max_density
from eros_rewards.plugin import Reward

_ROWS_MEASURED = 512


def fit_rewards(rewards: Sequence[Reward], examples: Iterable[Example]) -> None:
    """Fit the density limit to the references, or those that quote their source would count as pasted."""
    for guard in (reward.function for reward in rewards):
        if isinstance(guard, DensityGuard) and guard.max_density is None:
            first = islice(examples, _ROWS_MEASURED)
            guard.max_density = fitted_max_density((row.summary, row.document) for row in first if row.summary)
            log.info(f"Summaries with a density above {guard.max_density:g} count as pasted.")
