"""Judges a run: which checkpoint is the best, whether training helped, and the alarms for a run that goes wrong."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import islice, pairwise
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from eros import distributed
from eros.data.run_options import run_options
from eros.evaluation.bootstrap import Estimate, compare
from eros.evaluation.metrics import Scores, mean
from eros.model.lineage import FEWEST_VALIDATED
from eros.terminal import log, one_line, printable, speaks
from eros.training import records
from eros.training.config import RunConfig
from eros.training.setup import Setup
from eros_extraction.errors import ErosError
from eros_extraction.support import entity_key
from eros_extraction.words import count_words
from eros_rewards.defaults import GUARDS
from eros_rewards.rouge import tokens

Row = Mapping[str, Any]
"""A line of `samples.jsonl`."""
Weights = Sequence[tuple[str, float]]

AT_THE_END = 0.9999
"""As `eval_steps`, this share of a run leaves one validation, after the last step."""
_HEADLINE = ("supported_claims", "hedged_summaries", "rougeL")
_WATCHED = (*_HEADLINE, "rouge1", "src_p", "entities_per_summary", "words_per_summary", "density")
_RESAMPLES = 2000
_OPENING_WORDS = 4
FEW_ROWS = 50
_STEPS_AVERAGED = 3
_SAMPLES_TO_VARY = 64
_READ_SAMPLES = "Read samples.jsonl, and try the rewards with `eros rewards`."

_ALARMS_OF_TRUTH = {
    # kind: (the score, the factor by which it must have changed, and by how much at least)
    "claim what their source does not support": ("supported_claims", 0.9, 0.0),
    "hedge": ("hedged_summaries", 1.5, 10.0),
}
_SHRUNK = 0.6
_SWOLLEN = 1.6
_ALARMS_OF_LENGTH = {"shrink": ("words_per_summary", _SHRUNK, 0.0), "swell": ("words_per_summary", _SWOLLEN, 0.0)}
_ALARMS_OF_MANNER = {
    "paste their source": ("density", 2.0, 2.0),
    "repeat themselves": ("repeated_pairs", 2.0, 5.0),
    "go vague": ("supported_entities", 0.6, 0.3),
}


class Verdict:
    """Compares two validations of the same rows, by the score `judged_by`. `sign` is −1 if a lower score is better."""

    def __init__(
        self,
        before: Sequence[Row],
        after: Sequence[Row],
        judged_by: str,
        sign: int,
        rewarded: bool,
        added: Weights = (),
    ) -> None:
        self.rows = len(after)
        self.judged_by = judged_by
        scores = {"before": list(map(_scores, before)), "after": list(map(_scores, after))}
        self.before, self.after = compare(scores, resamples=_RESAMPLES).systems
        self.direction = sign * self._moved(judged_by)
        """1 if the deciding score is clearly better, −1 if it is clearly worse, and else 0."""
        self.alarms = dict(self._alarms(_ALARMS_OF_TRUTH))
        if rewarded:  # Stage one changes a model's manner on purpose.
            self.alarms |= dict(self._alarms_of_manner(before, after))
        self.stalled = [name for name, weight in added if weight and weight * self._moved(f"rewards/{name}") <= 0]
        """These rewards, which the user added to the defaults, have not clearly gained."""
        self.untrained: Verdict | None = None
        """After an earlier stage, this compares with the model that the first stage began from."""

    @property
    def word(self) -> str:
        if self.direction < 0 or "diverging" in self.alarms:
            return "worse"
        return "better" if self.direction > 0 and not self.alarms and not self.stalled else "no clear change"

    def to_dict(self) -> dict[str, Any]:
        differences = {name: asdict(gap) for name, gap in self.after.differences.items()}
        fields = {"verdict": self.word, "differences": differences, "alarms": list(self.alarms.values())}
        return fields | ({"against_untrained": self.untrained.to_dict()} if self.untrained else {})

    def lines(self, model: str = "starting", names: Sequence[str] = ()) -> list[str]:
        """Return a table of all scores, or of those `names`, and the verdict."""
        shown = {name: gap for name, gap in self.after.differences.items() if name in names or not names}
        width = max(map(len, shown), default=0)
        lines = [f"{'':<{width}}     start   trained  difference, with its 95% interval"]
        for name, gap in shown.items():
            interval = "" if gap.low is None else f" [{gap.low:+.3f}, {gap.high:+.3f}]{' *' * bool(self._moved(name))}"
            start, saved = self._means(name)
            lines.append(f"{one_line(name):<{width}}  {start:8.3f}  {saved:8.3f}  {gap.mean:+.3f}{interval}")
        why = "see the alarms" if self.alarms else f"by {self.judged_by} on {self.rows} validation rows"
        if self.stalled:
            why += f"; {' and '.join(self.stalled)} did not clearly gain"
        lines += [f"Against the {model} model: {self.word} ({why}).", *(f"Alarm: {a}" for a in self.alarms.values())]
        return lines + (self.untrained.lines("untrained", _HEADLINE) if self.untrained else [])

    def _moved(self, name: str) -> int:
        gap = self.after.differences.get(name, Estimate(None))
        return 0 if self.rows < FEWEST_VALIDATED or not gap.clear else 1 if (gap.mean or 0) > 0 else -1

    def _means(self, name: str) -> tuple[float, float]:
        start, now = (system.scores.get(name, Estimate(None)).mean or 0.0 for system in (self.before, self.after))
        return start, now

    def _large_change(self, name: str, factor: float, least: float = 0.0) -> str:
        """Describe the score's change, if the change is clear and goes beyond `factor` and `least`."""
        start, now = self._means(name)
        direction = 1 if factor > 1 else -1
        is_large = direction * now > direction * factor * start and abs(now - start) > least
        return f"{name} went from {start:.3g} to {now:.3g}" if is_large and self._moved(name) == direction else ""

    def _alarms(self, kinds: Mapping[str, tuple[str, float, float]]) -> Iterator[tuple[str, str]]:
        for kind, limits in kinds.items():
            if change := self._large_change(*limits):
                yield kind, f"The summaries {kind}: {change}."

    def _alarms_of_manner(self, before: Sequence[Row], after: Sequence[Row]) -> Iterator[tuple[str, str]]:
        wanted = mean(count_words(row["reference"]) for row in after if row.get("reference"))
        fits = wanted and _SHRUNK < self._means("words_per_summary")[1] / wanted < _SWOLLEN
        yield from self._alarms(({} if fits else _ALARMS_OF_LENGTH) | _ALARMS_OF_MANNER)
        _, usual = _commonest_opening(before)
        opening, share = _commonest_opening(after)
        if self.rows >= FEWEST_VALIDATED and share >= max(0.5, usual + 0.35):
            yield "template", f"The summaries collapse to one template: {share:.0%} begin with {opening!r}."
        fallen = [change for name in ("rougeL", "src_p") if (change := self._large_change(name, 0.85))]
        if self._moved("reward") > 0 and fallen:
            yield "diverging", f"The reward rises while {' and '.join(fallen)}."


class VerdictCallback(TrainerCallback):
    """Keeps the best checkpoint and raises each kind of alarm once. Every rank must make the same calls.

    All that it knows is in `TrainerState` and `samples.jsonl`, so a resumed run knows it too.
    """

    def __init__(self, setup: Setup, check_metric: bool) -> None:
        if setup.validation and check_metric:
            check_best_metric(setup.args, setup.metric_names)
        self.args = setup.args
        self.rewards = [reward.name for reward in setup.rewards]
        usual = {*GUARDS, *(spec.partition("=")[0] for spec in setup.args.default("rewards"))} if self.rewards else ()
        self.added = [(reward.name, reward.weight) for reward in setup.rewards if reward.name not in usual]
        self.rows = setup.sample_size or len(setup.validation or ())
        self.raised: set[str] = set()

    def on_train_begin(self, *event: Any, **kwargs: Any) -> None:
        if self.rows < FEW_ROWS and self.args.eval_strategy != "no" and self.args.eval_steps != AT_THE_END:
            advice = f"Give {FEW_ROWS} at least, and some hundreds if you can."
            log.warning(f"the best checkpoint is chosen on {self.rows} validation rows, so mostly by chance. {advice}")

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "completions/entities" in kwargs["logs"]:
            self._raise(state.global_step, dict(self._rollout_alarms(state.log_history)))

    def after_validation(self, state: TrainerState, control: TrainerControl, metrics: Mapping[str, float]) -> bool:
        """Ask for a checkpoint at a new best, and stop early. Return whether to save the starting model at once."""
        if state.global_step == 0:
            return bool(self.rewards) and self.args.load_best_model_at_end
        args = self.args
        check_best_metric(args, [name.removeprefix("eval_") for name in metrics])
        sign = 1 if args.greater_is_better else -1
        value = metrics[best_metric_name(args)]
        if sign * value > (-math.inf if state.best_metric is None else sign * state.best_metric):
            state.best_metric = value
            state.best_global_step = state.global_step
            state.best_model_checkpoint = str(Path(args.output_dir, f"checkpoint-{state.global_step}"))
            control.should_save = True
        if is_out_of_patience(args, state) and not control.should_training_stop:
            log.info(f"Stopping early, after {args.early_stopping_patience} validations without a new best.")
            control.should_training_stop = True
        if self.rewards and (verdict := self.verdict(state.global_step)):
            self._raise(state.global_step, {kind: f"{text} {_READ_SAMPLES}" for kind, text in verdict.alarms.items()})
        return False

    def conclude(self, state: TrainerState) -> tuple[int, Path | None, Verdict | None]:
        """Show the verdict. Return the step to end with, the checkpoint to load if any, and the verdict."""
        step = (self.args.load_best_model_at_end and state.best_global_step) or state.global_step
        if verdict := self.verdict(step):
            text = "\n".join(verdict.lines())
            if "ipykernel" in sys.modules and speaks():  # A notebook shows no log unless it is told to.
                print(printable(text))
            else:
                log.info(text)
        start = Path(self.args.output_dir, "checkpoint-0")
        if verdict and verdict.direction < 0 and self.args.load_best_model_at_end and start.exists():
            log.warning("the starting model is clearly better, so it is what is saved. The checkpoints are kept.")
            return 0, start, verdict
        return step, None if step == state.global_step else Path(state.best_model_checkpoint), verdict

    def verdict(self, step: int) -> Verdict | None:
        """Return None unless the same rows were validated at the start and at `step`."""
        found = None
        with distributed.synchronized_errors():
            if distributed.is_main_process() and self.rows:
                before, after = records.validation_samples(Path(self.args.output_dir), (0, step))
                if _are_of_same_rows(before, after):
                    found = Verdict(before, after, *self._judged_by(after[0]), bool(self.rewards), self.added)
                    after.sort(key=itemgetter("document"))  # The earlier stage's table may have had another order.
                    untrained = sorted(_untrained_samples(self.args.model_name_or_path), key=itemgetter("document"))
                    if _are_of_same_rows(untrained, after):
                        found.untrained = Verdict(untrained, after, "rougeL", 1, rewarded=False)
        return distributed.gather_object(found)[0]

    def _judged_by(self, row: Row) -> tuple[str, int]:
        """Return `metric_for_best_model` and its sign, if each row has that score, or else the stage's usual score."""
        name = self.args.metric_for_best_model.removeprefix("eval_")
        if name in ("rougeL", "rouge1", "src_p", "supported_claims") or (name.startswith("reward") and name in row):
            return name, 1 if self.args.greater_is_better else -1
        return "reward" if self.rewards else "rougeL", 1

    def _raise(self, step: int, alarms: Mapping[str, str]) -> None:
        for kind in sorted(alarms.keys() - self.raised):
            log.warning(f"step {step}: alarm. {alarms[kind]}")
        self.raised |= alarms.keys()

    def _rollout_alarms(self, history: Sequence[Mapping[str, float]]) -> Iterator[tuple[str, str]]:
        """Yield the alarms that the logs of the steps show, with no validation."""
        early = list(islice((logs for logs in history if "completions/entities" in logs), _SAMPLES_TO_VARY))
        recent = list(islice((logs for logs in reversed(history) if "completions/entities" in logs), _STEPS_AVERAGED))

        def mean(name: str, steps: Sequence[Mapping[str, float]] = recent) -> float:
            return fmean(logs.get(name, 0) for logs in steps)

        if (kl := mean("objective/kl")) > mean("completions/mean_length"):  # Default runs reach 0.7 per action.
            advice = "Read samples.jsonl; raise kl_coef, set target_kl or lower learning_rate."
            yield "kl", f"KL is running away, at {kl:.1f} per summary, which is over 1 per action. {advice}"
        first = mean("completions/entities", early[:_STEPS_AVERAGED])
        if first >= 0.5 and (now := mean("completions/entities")) < first / 2:
            advice = "Give the entity reward more weight, or lower entity_beta."
            yield "entities", f"The entities are vanishing, from {first:.1f} per summary to {now:.1f}. {advice}"
        if len(recent) == _STEPS_AVERAGED and (cut := mean("completions/clipped_ratio")) > 0.5:
            advice = "Raise max_target_length, or missing_eos_penalty if they should be shorter."
            yield "length", f"{cut:.0%} of the rollouts hit the length limit. {advice}"
        per_step = self.args.per_device_train_batch_size * distributed.world_size() * self.args.num_generations
        for name in self.rewards if len(early) > 1 and per_step * early[-1]["step"] >= _SAMPLES_TO_VARY else ():
            values = {logs.get(f"rewards/{name}") for logs in early}
            is_flawless = values == {0} if name in GUARDS else (name, values) == ("src_p", {1})
            if len(values) == 1 and not is_flawless:
                problem = f"rewards/{name} was {values.pop()} in every step, and taught nothing."
                yield f"rewards/{name}", f"{problem} That is fine for a guard; mend any other reward."


def best_metric_name(args: RunConfig) -> str:
    return "eval_" + args.metric_for_best_model.removeprefix("eval_")


def check_best_metric(args: RunConfig, known: Sequence[str]) -> None:
    name = args.metric_for_best_model
    if name.removeprefix("eval_") not in known:
        raise ErosError(f"metric_for_best_model is {name!r}. Set it to one of {', '.join(known)}.")


def validations(state: TrainerState) -> dict[int, dict[str, float]]:
    """Return the scores of each validation so far, by step."""
    return {logs["step"]: logs for logs in state.log_history if "eval_rows" in logs}


def forget_validations(state: TrainerState, why: str) -> None:
    if state.best_global_step:
        log.warning(f"{why}, so the best checkpoint is chosen from here on.")
    state.best_metric = state.best_global_step = None
    state.log_history = [logs for logs in state.log_history if "eval_rows" not in logs]


def is_out_of_patience(args: RunConfig, state: TrainerState) -> bool:
    since_best = sum(step > (state.best_global_step or 0) for step in validations(state))
    return args.early_stopping_patience is not None and since_best >= args.early_stopping_patience


def _untrained_samples(start: str) -> list[dict[str, Any]]:
    """Return the first validation of the run in the folder `start`, if that run was the first stage."""
    folder = Path(start).expanduser()
    earlier = run_options(folder).get("model_name_or_path")
    return records.validation_samples(folder, [0])[0] if earlier and not run_options(Path(earlier)) else []


def _are_of_same_rows(before: Sequence[Row], after: Sequence[Row]) -> bool:
    return bool(before) and [row["document"] for row in before] == [row["document"] for row in after]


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
