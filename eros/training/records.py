"""What a run writes about itself: sample summaries, its resolved config, its results and a model card."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load
from huggingface_hub.utils import validate_repo_id

from eros.data.run_options import CONFIG_FILE, plain
from eros.data.tables import json_line
from eros.data.trust import trust
from eros.model.folder import CARD_FILE, RESULTS_FILE, SAMPLES_FILE
from eros.model.manifest import recording, write_record
from eros.training.config import RunConfig
from eros.version import __version__
from eros_extraction.pretrained import means_a_folder
from eros_rewards.plugin import listed

_ONE_LAUNCH_ONLY = (
    "resume_from_checkpoint",
    "overwrite_output_dir",
    "dry_run",
    "disable_tqdm",
    "gradient_checkpointing",
    "push_to_hub",
    "hub_token",
    "hub_include_terms",
)


@dataclass(frozen=True)
class Card:
    """What a model card says of its kind of model."""

    title: str
    task: str
    usage: str
    facts: Mapping[str, object]
    caveat: str
    metadata: Mapping[str, Any] = field(default_factory=dict)


def add_samples(folder: Path, samples: Iterable[Mapping[str, Any]]) -> None:
    with recording(folder, SAMPLES_FILE), (folder / SAMPLES_FILE).open("a", encoding="utf-8") as file:
        file.writelines(json_line(sample) + "\n" for sample in samples)


def validation_samples(folder: Path, steps: Sequence[int]) -> list[list[dict[str, Any]]]:
    """Those of each step's latest validation."""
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


def write_config(folder: Path, args: RunConfig) -> None:
    """Every option as the run used it. The file serves as `--config`."""
    values = {name: plain(getattr(args, name)) for name in args.options() if name not in _ONE_LAUNCH_ONLY}
    for spec in listed(values.get("rewards")):
        trust(spec)  # `eros compare` scores by them.
    write_record(folder, CONFIG_FILE, yaml.safe_dump(values, sort_keys=False).encode())


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_record(folder, RESULTS_FILE, (json.dumps(results, indent=2) + "\n").encode())


def write_card(folder: Path, card: Card, args: RunConfig, stage: str, scores: Mapping[str, float]) -> None:
    about: dict[str, Any] = {"library_name": "eros", "pipeline_tag": card.task, "tags": ["eros", stage.lower()]}
    if base := _hub_origin(args.model_name_or_path):
        about["base_model"] = base
    about |= {**card.metadata, "tags": [*about["tags"], *card.metadata.get("tags", ())]}
    # A name with a slash ends in the user's own text, a label or a reward, which could break the page.
    shown = {name[5:]: value for name, value in scores.items() if name.startswith("eval_") and "/" not in name}
    facts = {**card.facts, **{f"Validation `{name}`": f"{value:.4g}" for name, value in shown.items()}}
    caveat = f"`{CONFIG_FILE}` has every option of the run. {card.caveat}"
    _write_card(folder, replace(card, facts=facts, caveat=caveat, metadata=about))


def write_export_card(folder: Path, origin: str, card: Card) -> None:
    """It keeps the license and the like from the card of `origin`, the model that was exported."""
    about: dict[str, Any] = {"tags": ["eros"]}
    with suppress(OSError, ValueError, yaml.YAMLError):
        about |= metadata_load(Path(origin).expanduser() / CARD_FILE) or {}
    if base := _hub_origin(origin):
        about["base_model"] = base
    _write_card(folder, replace(card, metadata=about | {"library_name": "transformers", "pipeline_tag": card.task}))


def _write_card(folder: Path, card: Card) -> None:
    table = "".join(f"| {name} | {value} |\n" for name, value in card.facts.items())
    text = (
        f"---\n{yaml.safe_dump(card.metadata)}---\n\n# {card.title}\n\n{card.usage}\n\n| | |\n|---|---|\n{table}\n"
        f"Made with eros {__version__}. {card.caveat}\n"
    )
    write_record(folder, CARD_FILE, text.encode())


def _hub_origin(name: str) -> str | None:
    """The Hub's name of a starting model; for a folder, the one that its card gives. The Hub refuses a path there."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        if (folder := Path(name).expanduser()).exists():
            name = str((metadata_load(folder / CARD_FILE) or {}).get("base_model", ""))
        validate_repo_id(name)
        return None if means_a_folder(name) or Path(name).exists() else name
    return None
