"""Reports on a run: its samples, its resolved config, `metrics.jsonl`, the progress bar, and W&B's artifact."""

import fnmatch
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml
from transformers import PrinterCallback, TrainerCallback, TrainerControl, TrainerState
from transformers.integrations import WandbCallback
from transformers.integrations.integration_utils import WandbLogModel
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK
from transformers.trainer_callback import CallbackHandler

from eros.data.run_options import CONFIG_FILE, plain
from eros.data.tables import json_line
from eros.data.trust import trust
from eros.model.folder import METRICS_FILE, SAMPLES_FILE
from eros.model.manifest import recording, write_record
from eros.model.sharing import public_view
from eros.terminal import log, progress_bar
from eros.training.config import RunConfig
from eros_rewards.plugin import listed

ONE_LAUNCH_ONLY = (
    "resume_from_checkpoint overwrite_output_dir dry_run disable_tqdm gradient_checkpointing use_cpu push_to_hub "
    "hub_token hub_include_terms"
).split()
"""These options are not recorded, so neither a resumed run nor `--config run_config.yaml` takes them."""


def add_samples(folder: Path, samples: Iterable[Mapping[str, Any]]) -> None:
    with recording(folder, SAMPLES_FILE), (folder / SAMPLES_FILE).open("a", encoding="utf-8") as file:
        file.writelines(json_line(sample) + "\n" for sample in samples)


def validation_samples(folder: Path, steps: Sequence[int]) -> list[list[dict[str, Any]]]:
    """Return, for each step, the samples of its latest validation."""
    found: dict[int, dict[int, Any]] = {step: {} for step in steps}
    with suppress(FileNotFoundError), (folder / SAMPLES_FILE).open(encoding="utf-8") as file:
        for sample in map(json.loads, file):
            if sample["step"] in found and sample["split"] == "validation" and "row" in sample:
                found[sample["step"]][sample["row"]] = sample
    return [list(found[step].values()) for step in steps]


def drop_samples_after(folder: Path, step: int) -> None:
    """Forget what an earlier try wrote beyond the checkpoint that is resumed, a cut-off last line included."""
    path = folder / SAMPLES_FILE
    if path.exists():
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
        write_record(folder, SAMPLES_FILE, "".join(kept).encode())


def recorded_options(args: RunConfig) -> dict[str, Any]:
    return {name: plain(getattr(args, name)) for name in args.options() if name not in ONE_LAUNCH_ONLY}


def write_config(folder: Path, args: RunConfig) -> None:
    """Write every option as the run used it, in a file that serves as `--config`."""
    values = recorded_options(args)
    for spec in listed(values.get("rewards")):
        trust(spec)  # `eros compare` scores by them.
    write_record(folder, CONFIG_FILE, yaml.safe_dump(values, sort_keys=False).encode())


def shown_numbers(logs: Mapping[str, float], patterns: Sequence[str]) -> str:
    return "  ".join(f"{name} {logs[name]:.4g}" for pattern in patterns for name in fnmatch.filter(logs, pattern))


class Progress(TrainerCallback):
    """Shows a bar with the time left, and a line for each log with the numbers that match a pattern of `shown`."""

    def __init__(self, shown: Sequence[str]) -> None:
        self.shown = shown
        self.bar: Any = None

    def on_step_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.bar is None:  # Begun any earlier, the bar would take the first validation for a step.
            self.bar = progress_bar("Training", state.max_steps, "step", state.global_step, hidden=args.disable_tqdm)

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if numbers := shown_numbers(kwargs["logs"], self.shown):
            log.info(f"step {state.global_step}/{state.max_steps}  {numbers}")

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None


class MetricsFile(TrainerCallback):
    """Writes a line for each logged step, with that step's validation. A resumed run starts from its checkpoint's."""

    def __init__(self) -> None:
        self.file: Any = None
        self.closing = ExitStack()
        self.row: dict[str, Any] = {}
        self.row_start = 0

    def on_train_begin(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.closing.enter_context(recording(Path(args.output_dir), METRICS_FILE))
            self.file = self.closing.enter_context(Path(args.output_dir, METRICS_FILE).open("wb", 0))  # noqa: SIM115
            self.row = {"step": None}
            for logs in state.log_history:
                self._add(logs["step"], logs)

    def on_step_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # No line may hold validation alone, and no checkpoint may leave numbers behind that were never logged.
        control.should_log |= control.should_evaluate or control.should_save or control.should_training_stop

    on_epoch_end = on_step_end

    def on_log(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._add(state.global_step, kwargs["logs"])

    def on_train_end(self, args: RunConfig, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.closing.close()
        self.file = None

    def _add(self, step: int, logs: Mapping[str, Any]) -> None:
        if self.file is None or "train_runtime" in logs:
            return
        if step != self.row["step"]:
            self.row = {"step": step}
            self.row_start = self.file.tell()
        self.row |= {name: value for name, value in logs.items() if math.isfinite(value)}
        self.file.seek(self.row_start)
        self.file.write(json_line(self.row).encode() + b"\n")
        self.file.truncate()


class WandbFolderCallback(WandbCallback):
    """For `WANDB_LOG_MODEL`, transformers would have another `Trainer` save the model, which loses eros's parts."""

    def on_train_end(self, *event: Any, **kwargs: Any) -> None:
        """The model is not saved yet. The trainer calls `log_model` once it is."""

    def log_model(self, folder: Path, include_terms: bool) -> None:
        import wandb

        if wandb.run and WandbLogModel(os.getenv("WANDB_LOG_MODEL", "false")).is_enabled:
            artifact = wandb.Artifact(f"model-{wandb.run.id}", type="model", metadata={"final_model": True})
            with public_view(folder, include_terms) as view:
                artifact.add_dir(str(view))
                wandb.run.log_artifact(artifact, aliases=["final_model"])


def replace_stock_callbacks(handler: CallbackHandler, given: Sequence[Any]) -> list[TrainerCallback]:
    """Put eros's callbacks in place of transformers', and return those callbacks that the user has not `given`."""
    handler.remove_callback(PrinterCallback)
    handler.remove_callback(DEFAULT_PROGRESS_CALLBACK)
    handler.callbacks = [
        WandbFolderCallback() if type(found) is WandbCallback else found for found in handler.callbacks
    ]
    return [found for found in handler.callbacks if found not in given and type(found) not in given]
