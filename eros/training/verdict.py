"""Whether training helped: a validation against the starting model's, row by row, and the signs of a gamed reward."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from eros.evaluation.bootstrap import Estimate, compare
from eros.evaluation.metrics import Scores
from eros.terminal import one_line
from eros_extraction.support import entity_key
from eros_rewards.rouge import tokens

Row = Mapping[str, Any]
"""A line of `samples.jsonl`."""

_WATCHED = ("rougeL", "rouge1", "src_p", "entities_per_summary", "words_per_summary", "density")
_FEWEST_ROWS = 5
"""With fewer, all could move one way by chance, and the interval would not show it."""
_RESAMPLES = 2000
_OPENING_WORDS = 4


class Verdict:
    """`before` and `after` have the same rows. `judged_by` names the score that decides, and `sign` its good way."""

    def __init__(self, before: Sequence[Row], after: Sequence[Row], judged_by: str, sign: int, rewarded: bool) -> None:
        self.rows = len(after)
        self.judged_by = judged_by
        scores = {"before": list(map(_scores, before)), "after": list(map(_scores, after))}
        self.before, self.after = compare(scores, resamples=_RESAMPLES).systems
        self.direction = sign * self._moved(judged_by)
        """1 if the deciding score is clearly better, −1 if it is clearly worse, and else 0."""
        self.alarms = dict(self._alarms(before, after)) if rewarded else {}
        """By kind. Stage one changes a model's manner on purpose, and has none."""

    @property
    def word(self) -> str:
        if self.direction < 0 or "diverging" in self.alarms:
            return "worse"
        return "better" if self.direction > 0 and not self.alarms else "no clear change"

    def to_dict(self) -> dict[str, Any]:
        differences = {name: asdict(gap) for name, gap in self.after.differences.items()}
        return {"verdict": self.word, "differences": differences, "alarms": list(self.alarms.values())}

    def lines(self) -> list[str]:
        width = max(map(len, self.after.differences), default=0)
        lines = [f"{'':<{width}}     start   trained  difference, with its 95% interval"]
        for name, gap in self.after.differences.items():
            interval = "" if gap.low is None else f" [{gap.low:+.3f}, {gap.high:+.3f}]{' *' * bool(self._moved(name))}"
            start, saved = self._means(name)
            lines.append(f"{one_line(name):<{width}}  {start:8.3f}  {saved:8.3f}  {gap.mean:+.3f}{interval}")
        why = "see the alarms" if self.alarms else f"by {self.judged_by} on {self.rows} validation rows"
        return [*lines, f"Against the starting model: {self.word} ({why})."]

    def _moved(self, name: str) -> int:
        gap = self.after.differences.get(name, Estimate(None))
        return 0 if self.rows < _FEWEST_ROWS or not gap.clear else 1 if (gap.mean or 0) > 0 else -1

    def _means(self, name: str) -> tuple[float, float]:
        start, now = (system.scores.get(name, Estimate(None)).mean or 0.0 for system in (self.before, self.after))
        return start, now

    def _alarms(self, before: Sequence[Row], after: Sequence[Row]) -> Iterator[tuple[str, str]]:
        """Each needs a change that is both clear and large."""

        def changed(name: str, way: int, factor: float, least: float = 0.0) -> str:
            start, now = self._means(name)
            is_large = way * now > way * factor * start and abs(now - start) > least
            return f"{name} went from {start:.3g} to {now:.3g}" if is_large and self._moved(name) == way else ""

        signs = {
            "shrink": changed("words_per_summary", -1, 0.6),
            "swell": changed("words_per_summary", 1, 1.6),
            "paste their source": changed("density", 1, 2, least=2),
            "repeat themselves": changed("repeated_pairs", 1, 2, least=5),
            "go vague": changed("supported_entities", -1, 0.6, least=0.3),
        }
        yield from ((kind, f"The summaries {kind}: {change}.") for kind, change in signs.items() if change)
        _, usual = _commonest_opening(before)
        opening, share = _commonest_opening(after)
        if self.rows >= _FEWEST_ROWS and share >= max(0.5, usual + 0.35):
            yield "template", f"The summaries collapse to one template: {share:.0%} begin with {opening!r}."
        fallen = [change for name in ("rougeL", "src_p") if (change := changed(name, -1, 0.85))]
        if self._moved("reward") > 0 and fallen:
            yield "diverging", f"The reward rises while {' and '.join(fallen)}."


def _scores(row: Row) -> Scores:
    pairs = list(pairwise(tokens(row["prediction"])))
    rewards = {name: value for name, value in row.items() if name == "reward" or name.startswith("rewards/")}
    return {
        **rewards,
        **{name: value for name, value in row["scores"].items() if name in _WATCHED},
        "supported_entities": len({entity_key(entity["text"]) for entity in row["entities"] if entity["supported"]}),
        "repeated_pairs": 100 * (len(pairs) - len(set(pairs))) / max(1, len(pairs)),
    }


def _commonest_opening(rows: Sequence[Row]) -> tuple[str, float]:
    [(opening, count)] = Counter(" ".join(tokens(row["prediction"])[:_OPENING_WORDS]) for row in rows).most_common(1)
    return opening, count / len(rows)
