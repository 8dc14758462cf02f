"""The smallest kind of reward: a function of the summaries.

    --rewards rouge_l src_p examples/plugins/no_repeats.py:no_repeats=0.5

In YAML it can take its argument: `{name: examples/plugins/no_repeats.py:no_repeats, args: {size: 2}}`.
"""

from typing import Any


def no_repeats(prompts: list[str], completions: list[str], size: int = 3, **kwargs: Any) -> list[float | None]:
    """Return the share of distinct n-grams of `size` words in each summary, or None for a summary that is too short."""
    scores: list[float | None] = []
    for summary in completions:
        words = summary.lower().split()
        runs = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
        scores.append(len(set(runs)) / len(runs) if runs else None)
    return scores
