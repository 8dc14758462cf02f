"""Writes a run's records: sample summaries, the resolved config and the results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from eros.data.run_options import CONFIG_FILE, plain
from eros.data.tables import json_line
from eros.data.trust import trust
from eros.model.folder import RESULTS_FILE, SAMPLES_FILE
from eros.model.manifest import recording, write_record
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


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_record(folder, RESULTS_FILE, (json.dumps(results, indent=2) + "\n").encode())
