"""Writes the model card of a run or an export."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load
from huggingface_hub.utils import validate_repo_id

from eros.data.run_options import CONFIG_FILE
from eros.generation.usage import usage
from eros.model.folder import CARD_FILE
from eros.model.lora import has_adapter
from eros.model.manifest import write_record
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import needs_eros
from eros.version import __version__
from eros_extraction.eepd.model import EEPD
from eros_extraction.pretrained import means_a_folder
from eros_rewards.claims.entailment import EntailmentModel


@dataclass(frozen=True)
class Card:
    """Holds what a model card says of one kind of model."""

    title: str
    task: str
    usage: str
    facts: Mapping[str, object]
    caveat: str


def describe(model: SpanCopyModel | EntailmentModel | EEPD, is_checkpoint: bool) -> Card:
    if isinstance(model, EntailmentModel):
        return Card(
            title="A claim checker",
            task="text-classification",
            usage="```bash\neros check summaries.jsonl --checker path/to/this/folder\n```",
            facts={"Threshold": f"{model.settings.threshold:.3g}"},
            caveat="The validation scores are of the data that it was calibrated on.",
        )
    if isinstance(model, EEPD):
        settings = model.settings
        return Card(
            title="An EEPD entity extractor",
            task="token-classification",
            usage="```bash\neros extract policy.txt --extractor eepd:path/to/this/folder\n```",
            facts={"Labels": len(settings.labels), "Longest span in words": settings.max_span_words},
            caveat="The validation scores are at the threshold that was picked on the same data.",
        )
    is_chat = model.backbone.is_chat
    is_merged = is_chat and not is_checkpoint
    return Card(
        title="A summarizer trained by {stage}",
        task="text-generation" if is_chat else "summarization",
        usage=usage(model, bool(model.settings.picker) if is_merged else needs_eros(model)),
        facts={
            "Copy head": model.settings.copy_head,
            "Trained with LoRA": "yes" if has_adapter(model) else "no",
            "Reads picked sentences": "yes" if model.settings.picker else "no",
            "Tokens read of a document": model.settings.max_source_length,
            "Most tokens in a summary": model.max_target_length,
        },
        caveat="A summary can still name an entity that its source lacks, or give a real one the wrong role.",
    )


def write_card(
    folder: Path, card: Card, start: str, stage: str, scores: Mapping[str, float], given: Mapping[str, Any]
) -> None:
    """Write the card of a run from the model `start`. `given` has a user's title and metadata."""
    about: dict[str, Any] = {"library_name": "eros", "pipeline_tag": card.task}
    if base := _hub_origin(start.removeprefix("nli:")):
        about["base_model"] = base
    tags = given.get("tags", [])
    about |= {**given, "tags": ["eros", stage.lower(), *([tags] if isinstance(tags, str) else tags)]}
    title = about.pop("title", card.title.format(stage=stage))
    # A name with a slash ends in the user's own text, a label or a reward, which could break the page.
    shown = {name[5:]: value for name, value in scores.items() if name.startswith("eval_") and "/" not in name}
    facts = {**card.facts, **{f"Validation `{name}`": f"{value:.4g}" for name, value in shown.items()}}
    caveat = f"`{CONFIG_FILE}` has every option of the run. {card.caveat}"
    _write_card(folder, replace(card, title=title, facts=facts, caveat=caveat), about)


def write_export_card(folder: Path, origin: str, card: Card) -> None:
    """Write an export's card, with the license and other metadata of `origin`, the model that was exported."""
    about: dict[str, Any] = {"tags": ["eros"]}
    with suppress(OSError, ValueError, yaml.YAMLError):
        about |= metadata_load(Path(origin).expanduser() / CARD_FILE) or {}
    if base := _hub_origin(origin):
        about["base_model"] = base
    _write_card(folder, card, about | {"library_name": "transformers", "pipeline_tag": card.task})


def _write_card(folder: Path, card: Card, metadata: Mapping[str, Any]) -> None:
    table = "".join(f"| {name} | {value} |\n" for name, value in card.facts.items())
    text = (
        f"---\n{yaml.safe_dump(metadata)}---\n\n# {card.title}\n\n{card.usage}\n\n| | |\n|---|---|\n{table}\n"
        f"Made with eros {__version__}. {card.caveat}\n"
    )
    write_record(folder, CARD_FILE, text.encode())


def _hub_origin(name: str) -> str | None:
    """Return the Hub's name of a starting model, which for a folder is in its card. The Hub refuses a path."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        if (folder := Path(name).expanduser()).exists():
            name = str((metadata_load(folder / CARD_FILE) or {}).get("base_model", ""))
        validate_repo_id(name)
        return None if means_a_folder(name) or Path(name).exists() else name
    return None
