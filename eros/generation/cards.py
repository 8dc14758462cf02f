"""Writes the model card of a run or an export, with code that summarizes in transformers and in eros."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load
from huggingface_hub.utils import validate_repo_id

from eros.data.chat import DOCUMENT, TEMPLATE_OPTIONS
from eros.data.run_options import CONFIG_FILE
from eros.generation.options import word_repetition_penalty
from eros.generation.processors import repetition
from eros.model.folder import CARD_FILE, EXPORT_TITLE
from eros.model.loader import auto_class
from eros.model.lora import has_adapter
from eros.model.manifest import write_record
from eros.model.spancopy import SpanCopyModel
from eros.model.writer import needs_eros
from eros.version import __version__
from eros_extraction.eepd.model import EEPD
from eros_extraction.pretrained import means_a_folder
from eros_rewards.claims.entailment import EntailmentModel

PROCESSORS_FILE = "logits_processors.py"
_WITH_EROS = """```python
from eros import Summarizer

summary = Summarizer.from_pretrained("FOLDER_OR_NAME")(document)
```"""
_WITH_TRANSFORMERS = """```python
from transformers import {auto_class}, AutoTokenizer, GenerationConfig

tokenizer = AutoTokenizer.from_pretrained("FOLDER_OR_NAME")
model = {auto_class}.from_pretrained("FOLDER_OR_NAME")
model.generation_config = GenerationConfig.from_pretrained("FOLDER_OR_NAME")
{tokenizing}
{generating}
summary = tokenizer.decode(ids[0, start:], skip_special_tokens=True, clean_up_tokenization_spaces=False).strip(){mends}
```"""
_WITH_PROCESSORS = f"""
# The folder has eros's rules against repetition. transformers' own n-gram blocking can break a name.
from runpy import run_path
from transformers.utils import cached_file

build = run_path(cached_file("FOLDER_OR_NAME", "{PROCESSORS_FILE}"))["repetition_processors"]
rules = build(model.generation_config, tokenizer, [document])
processors = [lambda ids, scores: rules(ids[:, start - 1 :], scores)]
ids = model.generate(**inputs, no_repeat_ngram_size=0, logits_processor=processors)"""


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
    is_merged = model.backbone.is_chat and not is_checkpoint
    return Card(
        title="A summarizer trained by {stage}",
        task=_task(model),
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
    about |= _base_model(start.removeprefix("nli:"))
    tags = given.get("tags", [])
    about |= {**given, "tags": ["eros", stage.lower(), *([tags] if isinstance(tags, str) else tags)]}
    title = about.pop("title", card.title.format(stage=stage))
    # A name with a slash ends in the user's own text, a label or a reward, which could break the page.
    shown = {name[5:]: value for name, value in scores.items() if name.startswith("eval_") and "/" not in name}
    facts = {**card.facts, **{f"Validation `{name}`": f"{value:.4g}" for name, value in shown.items()}}
    caveat = f"`{CONFIG_FILE}` has every option of the run. {card.caveat}"
    _write_card(folder, about, title, card.usage, facts, caveat)


def write_export_card(folder: Path, origin: str, model: SpanCopyModel, notes: list[str]) -> None:
    """Write an export's card, with the license and other metadata of `origin`, the model that was exported."""
    about = {"tags": ["eros"], **_metadata(origin), **_base_model(origin)}
    about |= {"library_name": "transformers", "pipeline_tag": _task(model)}
    facts = {"Most tokens in a summary": model.max_target_length}
    caveat = " ".join([*notes, "A summary can still be false."])
    _write_card(folder, about, EXPORT_TITLE, usage(model, needs_eros=False, is_export=True), facts, caveat)


def _write_card(folder: Path, metadata: dict, title: str, code: str, facts: Mapping[str, object], caveat: str) -> None:
    table = "".join(f"| {name} | {value} |\n" for name, value in facts.items())
    text = (
        f"---\n{yaml.safe_dump(metadata)}---\n\n# {title}\n\n{code}\n\n| | |\n|---|---|\n{table}\n"
        f"Made with eros {__version__}. {caveat}\n"
    )
    write_record(folder, CARD_FILE, text.encode())


def _task(model: SpanCopyModel) -> str:
    return "text-generation" if model.backbone.is_chat else "summarization"


def _metadata(folder: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, yaml.YAMLError):
        return metadata_load(Path(folder).expanduser() / CARD_FILE) or {}
    return {}


def _base_model(name: str) -> dict[str, str]:
    """Return the metadata that name a starting model on the Hub, which refuses a path. A folder's card has them."""
    with suppress(OSError, ValueError):
        if Path(name).expanduser().exists():
            name = str(_metadata(name).get("base_model", ""))
        validate_repo_id(name)
        return {} if means_a_folder(name) or Path(name).exists() else {"base_model": name}
    return {}


def usage(model: SpanCopyModel, needs_eros: bool, is_export: bool = False) -> str:
    """Return Markdown with code that takes `document` and gives `summary`. An export needs `copy_processors` too."""
    if needs_eros:
        return f"Only eros loads this folder. `eros export` makes one that loads without eros.\n\n{_WITH_EROS}"
    generation = model.generation_config
    has_rules = bool(generation.no_repeat_ngram_size or word_repetition_penalty(generation))
    limits = [f"Only eros {what}, so its summaries can differ." for what in only_with_eros(model)]
    if model.backbone.is_chat:
        limits.append(f"eros cuts a document whose request has more than {model.settings.max_source_length} tokens.")
    if has_rules and not is_export:
        limits.append("This code lacks eros's rules against repetition. `eros export` makes a folder that has them.")
    code = _WITH_TRANSFORMERS.format(
        auto_class=auto_class(model.backbone.config).__name__,
        tokenizing=_tokenizing_code(model),
        generating=_WITH_PROCESSORS if has_rules and is_export else "ids = model.generate(**inputs)",
        mends=_substituting_code(model.vocabulary.substitutions),
    )
    return "\n\n".join(["With transformers alone:", code, *limits, "With eros:", _WITH_EROS])


def copy_processors(folder: Path) -> None:
    """Copy eros's rules against repetition into an export, for the code in its card to run."""
    shutil.copyfile(repetition.__file__, folder / PROCESSORS_FILE)


def only_with_eros(model: SpanCopyModel) -> list[str]:
    """Return a phrase for each step in reading a document that eros takes for this model, and transformers cannot."""
    settings = model.settings
    window = model.backbone.window
    steps = ["picks the sentences that the model was trained to read"] if settings.picker else []
    if settings.max_source_length > window and not model.backbone.is_chat:
        steps.append(f"reads {settings.max_source_length} tokens in windows, and not the first {window}")
    return steps


def _tokenizing_code(model: SpanCopyModel) -> str:
    """Return code that sets `inputs`, and `start` to the position at which `generate` begins to write."""
    prefix = model.settings.source_prefix  # It is quoted on one line, so that it cannot close the card's code block.
    if not model.backbone.is_chat:
        text = f"{prefix!r} + document" if prefix else "document"
        length = min(model.settings.max_source_length, model.backbone.window)
        return f'inputs = tokenizer({text}, truncation=True, max_length={length}, return_tensors="pt")\nstart = 1'
    prompt = prefix if DOCUMENT in prefix else f"{prefix}\n\n{DOCUMENT}"
    options = "".join(f", {name}={value!r}" for name, value in TEMPLATE_OPTIONS.items())
    return (
        f'chat = [{{"role": "user", "content": {prompt!r}.replace({DOCUMENT!r}, document.strip()).strip()}}]\n'
        f'inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"{options})\n'
        "start = inputs.input_ids.shape[1]"
    )


def _substituting_code(substitutions: dict[str, str]) -> str:
    lines = [f'\nsummary = re.sub(r"{pattern}", "{text}", summary).strip()' for pattern, text in substitutions.items()]
    return "\n\nimport re\n" + "".join(lines) if lines else ""
