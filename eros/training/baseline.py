"""Holds a run's validations against its starting model's: for alarms as it goes, and for a verdict at its end."""

import sys
from pathlib import Path
from typing import Any

from eros import distributed
from eros.terminal import log, printable, speaks
from eros.training import records
from eros.training.verdict import Verdict


class Baseline:
    """All that it knows is in `samples.jsonl`, so a resumed run knows it too. Every rank must make the same calls."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self.rewarded = hasattr(config, "rewards")
        self.raised: set[str] = set()

    def verdict(self, step: int) -> Verdict | None:
        """None unless the same rows were validated at the start and at `step`."""
        found = None
        with distributed.synchronized_errors():
            if distributed.is_main_process():
                before, after = records.validation_samples(Path(self.config.output_dir), (0, step))
                if before and [row["document"] for row in before] == [row["document"] for row in after]:
                    found = Verdict(before, after, *self._judged_by(after[0]), self.rewarded)
        return distributed.gather_object(found)[0]

    def raise_alarms(self, step: int) -> None:
        """Each kind once."""
        verdict = self.verdict(step) if self.rewarded else None
        for kind, alarm in verdict.alarms.items() if verdict else ():
            if kind not in self.raised:
                self.raised.add(kind)
                log.warning(f"step {step}: alarm. {alarm} Read samples.jsonl, and try the rewards with `eros rewards`.")

    def show(self, verdict: Verdict) -> None:
        text = "\n".join([*verdict.lines(), *(f"Alarm: {alarm}" for alarm in verdict.alarms.values())])
        if "ipykernel" in sys.modules and speaks():  # A notebook shows no log unless it is told to.
            print(printable(text))
        else:
            log.info(text)

    def _judged_by(self, row: Any) -> tuple[str, int]:
        """`metric_for_best_model`, if each row has it."""
        name = self.config.metric_for_best_model.removeprefix("eval_")
        if name in ("rougeL", "rouge1", "src_p") or (name.startswith("reward") and name in row):
            return name, 1 if self.config.greater_is_better else -1
        return "reward" if self.rewarded else "rougeL", 1
